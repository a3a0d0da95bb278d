package qp

// NeverPredict has every packet take the general path.
func (d *Device) NeverPredict() { d.unpredicted = true }
