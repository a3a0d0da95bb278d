// Package api holds the tests of the module's exported surface as a whole: that it
// only grows, that it is documented, that the sealed packages stay sealed, that no
// argument makes it panic, and that the README's programs run.
package api
