//go:build linux && (amd64 || arm64)

package process

// Credentials are what tells one of Linux's security contexts from another, as far as it shows them.
// Each process has its own, and they change with a thread's users, groups and capabilities.
type Credentials struct{ process, users, groups, moreGroups, permitted, effective string }

// Credentials returns the thread's.
func (t Thread) Credentials() (Credentials, error) {
	field, err := t.fields("status")
	return Credentials{field("Tgid"), field("Uid"), field("Gid"), field("Groups"), field("CapPrm"), field("CapEff")}, err
}
