//go:build !race

package qp

import "github.com/goroce/goroce/internal/link"

func reread(b []byte, _ *link.Batch) []byte { return b }
