package verbs

import "github.com/goroce/goroce/internal/errs"

// A handle is unmade if it is nil, as after an error that went unchecked, or is a
// zero value. Each exported method asks first. It then fails with one of these
// errors or, if it cannot fail, returns zero.
var (
	errNoDevice  = unmade("device", "Open")
	errNoPD      = unmade("PD", "AllocPD")
	errNoMR      = unmade("MR", "RegMR or AllocMR")
	errNoMW      = unmade("MW", "AllocMW")
	errNoAH      = unmade("AH", "CreateAH")
	errNoCQ      = unmade("CQ", "CreateCQ")
	errNoChannel = unmade("completion channel", "CreateCompChannel")
	errNoQP      = unmade("QP", "CreateQP")
	errNoSRQ     = unmade("SRQ", "CreateSRQ")
	errNoSet     = errs.Invalid.Errorf("the DeviceSet is nil")
)

func unmade(name, maker string) error {
	return errs.Invalid.Errorf("the %s is nil, or is not from %s", name, maker)
}

func (d *Device) made() bool       { return d != nil && d.link != nil }
func (pd *PD) made() bool          { return pd != nil && pd.dev != nil }
func (m *MR) made() bool           { return m != nil && m.dev != nil }
func (w *MW) made() bool           { return w != nil && w.dev != nil }
func (ah *AH) made() bool          { return ah != nil && ah.pd != nil }
func (c *CQ) made() bool           { return c != nil && c.dev != nil }
func (ch *CompChannel) made() bool { return ch != nil && ch.dev != nil }
func (q *QP) made() bool           { return q != nil && q.pd != nil }
func (s *SRQ) made() bool          { return s != nil && s.pd != nil }
