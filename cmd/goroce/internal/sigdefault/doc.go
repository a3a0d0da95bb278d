// Package sigdefault gives signals their default actions while the program starts. Go's runtime
// would ignore SIGUSR1 and print its stacks for SIGQUIT, where any other command would end. The
// package imports so little that it is initialized milliseconds before main runs.
package sigdefault
