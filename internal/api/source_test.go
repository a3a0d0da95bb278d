package api

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const root = "../.."

// A source is a public package, parsed: the files for every system, and its examples.
type source struct {
	*doc.Package
	files *token.FileSet
}

// public returns the packages that programs can import, by name.
var public = sync.OnceValue(func() map[string]source {
	all := map[string]source{}
	err := filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(dir); {
		case err != nil, !entry.IsDir(), dir == root:
			return err
		case name == "internal", name == "testdata", name == "interop", name[0] == '.':
			return fs.SkipDir
		}
		s := source{files: token.NewFileSet()}
		var files []*ast.File
		for _, file := range must(os.ReadDir(dir)) {
			name := file.Name()
			if strings.HasSuffix(name, ".go") && (!strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "example")) {
				files = append(files, must(parser.ParseFile(s.files, filepath.Join(dir, name), nil, parser.ParseComments)))
			}
		}
		s.Package = must(doc.NewFromFiles(s.files, files, filepath.ToSlash(must(filepath.Rel(root, dir)))))
		if s.Name != "" && s.Name != "main" {
			all[s.Name] = s
		}
		return nil
	})
	return must(all, err)
})

// funcs returns the exported functions and methods, by names such as "verbs.QP.Close".
func (s source) funcs() map[string]*doc.Func {
	all := map[string]*doc.Func{}
	add := func(prefix string, funcs []*doc.Func) {
		for _, f := range funcs {
			all[s.Name+"."+prefix+f.Name] = f
		}
	}
	add("", s.Funcs)
	for _, t := range s.Types {
		add("", t.Funcs)
		add(t.Name+".", t.Methods)
	}
	return all
}

// declaration returns what a public type is declared as, following aliases.
func declaration(pkg, name string) ast.Expr {
	types := public()[pkg].Types
	spec := types[slices.IndexFunc(types, func(t *doc.Type) bool { return t.Name == name })].Decl.Specs[0].(*ast.TypeSpec)
	if other, ok := spec.Type.(*ast.SelectorExpr); ok && spec.Assign.IsValid() {
		return declaration(other.X.(*ast.Ident).Name, other.Sel.Name)
	}
	return spec.Type
}
