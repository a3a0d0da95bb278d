package api

import (
	"go/ast"
	"go/doc"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryNameHasAComment(t *testing.T) {
	for name, s := range public() {
		assert.True(t, strings.HasPrefix(s.Doc, "Package "+name+" "), "%s has no overview", name)
		for name, f := range s.funcs() {
			assert.NotEmpty(t, f.Doc, name)
		}
		values := slices.Concat(s.Consts, s.Vars)
		for _, typ := range s.Types {
			assert.NotEmpty(t, typ.Doc, "%s.%s", name, typ.Name)
			values = slices.Concat(values, typ.Consts, typ.Vars)
		}
		for _, v := range values {
			assert.True(t, v.Doc != "" || hasOwnComments(v), "%s.%s", name, v.Names[0])
		}
	}
}

func hasOwnComments(v *doc.Value) bool {
	return !slices.ContainsFunc(v.Decl.Specs, func(s ast.Spec) bool { return s.(*ast.ValueSpec).Doc == nil })
}
