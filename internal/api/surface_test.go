package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/goroce/goroce/"

// sealed is the packages that are top-level and yet not for programs.
var sealed = []string{"cq", "mr", "qp"}

// compiled returns the public packages as the compiler sees them.
var compiled = sync.OnceValue(func() (packages []*types.Package) {
	list := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}}={{.Export}}")
	for _, s := range public() {
		list.Args = append(list.Args, module+s.ImportPath)
	}
	list.Stderr = os.Stderr
	files := map[string]string{}
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		files[path] = file
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for _, path := range slices.Sorted(maps.Keys(files)) {
		packages = append(packages, must(load.Import(path)))
	}
	return packages
})

func exported(pkg *types.Package) (objects []types.Object) {
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			objects = append(objects, pkg.Scope().Lookup(name))
		}
	}
	return objects
}

// spell writes a type without the names of parameters, which may change.
func spell(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, func(p *types.Package) string {
		if strings.Contains(p.Path(), "/internal/") {
			return "internal/" + p.Name()
		}
		return p.Name()
	})
}

// describe returns a line for each thing about an object that a program can depend on.
func describe(o types.Object) []string {
	name := o.Pkg().Name() + "." + o.Name()
	switch o := o.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s %s = %s", name, spell(o.Type()), o.Val().ExactString())}
	case *types.TypeName:
		return describeType(name, o.Type())
	}
	return []string{name + " " + spell(o.Type())}
}

func describeType(name string, t types.Type) (lines []string) {
	switch under := t.Underlying().(type) {
	case *types.Struct:
		if lines = []string{name + " struct"}; types.Comparable(t) {
			lines = append(lines, name+" is comparable")
		}
		for field := range under.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+spell(field.Type()))
			}
		}
	case *types.Interface:
		lines = []string{name + " interface"}
	default:
		lines = []string{name + " " + spell(under)}
	}
	onValue := types.NewMethodSet(t)
	for _, set := range []*types.MethodSet{onValue, types.NewMethodSet(types.NewPointer(t))} {
		for m := range set.Methods() {
			switch method := m.Obj(); {
			case !method.Exported(), method.Name() == "Attach" && strings.Contains(spell(method.Type()), "internal/link"):
			case set == onValue:
				lines = append(lines, name+"."+method.Name()+" method "+spell(method.Type()))
			case onValue.Lookup(nil, method.Name()) == nil:
				lines = append(lines, name+"."+method.Name()+" pointer method "+spell(method.Type()))
			}
		}
	}
	return lines
}

// surface describes all that programs can use. Of a sealed package that is its
// constants and their types.
func surface() (lines []string) {
	for _, pkg := range compiled() {
		for _, o := range exported(pkg) {
			if _, plain := o.Type().Underlying().(*types.Basic); plain || !slices.Contains(sealed, pkg.Name()) {
				lines = append(lines, describe(o)...)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

var add = flag.Bool("add", false, "add new names to api.txt")

func TestTheAPIOnlyGrows(t *testing.T) {
	now, released := surface(), strings.FieldsFunc(string(must(os.ReadFile("api.txt"))), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range released {
		assert.True(t, slices.Contains(now, line), "released, and now gone or changed: %s", line)
	}
	if *add && !t.Failed() {
		require.NoError(t, os.WriteFile("api.txt", []byte(strings.Join(now, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range now {
		assert.True(t, slices.Contains(released, line), "new; to promise it for good, run `go test ./internal/api -add`: %s", line)
	}
}

func TestTheAPILeadsToNothingHidden(t *testing.T) {
	for _, line := range surface() {
		assert.NotContains(t, line, "internal/")
		if pkg, _, _ := strings.Cut(line, "."); !slices.Contains(sealed, pkg) {
			assert.NotRegexp(t, `\b(`+strings.Join(sealed, "|")+`)\.`, line)
		}
	}
}

// unwritable reports whether t is a struct of which no other module can write a value.
func unwritable(t types.Type) bool {
	s, ok := t.Underlying().(*types.Struct)
	return ok && strings.HasPrefix(spell(t), "internal/") && slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool {
		return !f.Exported() || strings.Contains(spell(f.Type()), "internal/")
	})
}

func TestSealedPackagesStaySealed(t *testing.T) {
	constructors := 0
	for _, pkg := range compiled() {
		if !slices.Contains(sealed, pkg.Name()) {
			continue
		}
		for _, o := range exported(pkg) {
			switch under := o.Type().Underlying().(type) {
			case *types.Signature:
				constructors++
				params := slices.Collect(under.Params().Variables())
				assert.True(t, slices.ContainsFunc(params, func(v *types.Var) bool { return unwritable(v.Type()) }), "any program can call %v", o)
			case *types.Struct:
				assert.False(t, slices.ContainsFunc(slices.Collect(under.Fields()), (*types.Var).Exported), "%v has an exported field", o.Name())
			}
		}
	}
	assert.Equal(t, len(sealed), constructors)
}
