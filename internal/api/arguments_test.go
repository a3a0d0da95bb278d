package api

import (
	"fmt"
	"go/ast"
	"io"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// A place is an argument of a call, or a field somewhere in one.
type place struct {
	path  []string
	value reflect.Value
}

// prepare returns c's arguments, and every place in them.
func (c call) prepare(names []string) (args []reflect.Value, places []place) {
	f := reflect.TypeOf(c[0])
	var walk func(path []string, v reflect.Value)
	walk = func(path []string, v reflect.Value) {
		places = append(places, place{path, v})
		if v.Kind() == reflect.Slice && v.Len() > 0 && v.Type().Elem().Kind() == reflect.Struct {
			v = v.Index(0)
		}
		v = reflect.Indirect(v)
		if v.Kind() == reflect.Struct {
			for _, field := range reflect.VisibleFields(v.Type()) {
				if field.IsExported() {
					walk(append(slices.Clone(path), field.Name), v.FieldByIndex(field.Index))
				}
			}
		}
	}
	for i, arg := range c[1:] {
		typ := f.In(i)
		if f.IsVariadic() && i == f.NumIn()-1 {
			typ = typ.Elem()
		}
		v := reflect.New(typ).Elem()
		v.Set(reflect.ValueOf(arg))
		args = append(args, v)
		walk([]string{names[i]}, v)
	}
	return args, places
}

func (c call) run(t *testing.T, args []reflect.Value) error {
	results := reflect.ValueOf(c[0]).Call(args)
	if dev, ok := results[0].Interface().(*verbs.Device); ok && dev != nil {
		require.NoError(t, dev.Close())
	}
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

// A spoiler gives a place a bad value, and reports whether it applies there.
type spoiler func(w *world, v reflect.Value) bool

func isHandle(v reflect.Value) bool {
	switch v.Interface().(type) {
	case *cm.Conn, *cm.Listener, *cm.Request:
		return true
	}
	return handles[v.Type()] != nil
}

var spoilers = map[string]spoiler{
	"nil or zero": func(_ *world, v reflect.Value) bool {
		defer v.SetZero()
		return !v.IsZero()
	},
	"negative": func(_ *world, v reflect.Value) bool {
		if v.CanInt() {
			v.SetInt(-2) // -1 can mean none
		}
		return v.CanInt()
	},
	"huge": func(_ *world, v reflect.Value) bool {
		switch {
		case v.CanInt():
			v.SetInt(math.MaxInt64 >> (64 - v.Type().Bits()))
		case v.CanUint():
			v.SetUint(math.MaxUint64 >> (64 - v.Type().Bits()))
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 5000, 5000))
		default:
			return false
		}
		return true
	},
	"a zero handle": func(_ *world, v reflect.Value) bool {
		if isHandle(v) {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return isHandle(v)
	},
	"closed": func(w *world, v reflect.Value) bool {
		handle, ok := v.Interface().(io.Closer)
		if !ok || !isHandle(v) {
			return false
		}
		if v.IsNil() || handle.Close() != nil { // in use
			handle = handles[v.Type()](w.a)
			require.NoError(w.t, handle.Close())
			v.Set(reflect.ValueOf(handle))
		}
		return true
	},
	"of another device": func(w *world, v reflect.Value) bool {
		create := handles[v.Type()]
		if create != nil {
			v.Set(reflect.ValueOf(create(w.b)))
		}
		return create != nil
	},
}

// TestNoArgumentPanicsAndErrorsNameIt spoils each argument of each call, and each
// field of those, in each way. What the call then does is checked by judge.
func TestNoArgumentPanicsAndErrorsNameIt(t *testing.T) {
	for name, create := range calls {
		t.Run(name, func(t *testing.T) {
			function, _, _ := strings.Cut(name, "/")
			pkg, _, _ := strings.Cut(name, ".")
			names := parameters(public()[pkg].funcs()[function].Decl)
			var kinds [][]string // for each place, the spoilers that may apply
			synctest.Test(t, func(t *testing.T) {
				c := create(newWorld(t))
				args, places := c.prepare(names)
				for _, p := range places {
					kinds = append(kinds, candidates(p))
				}
				require.NoError(t, c.run(t, args), "with good arguments")
			})
			for i := range kinds {
				for _, kind := range kinds[i] {
					synctest.Test(t, func(t *testing.T) {
						w := newWorld(t)
						c := create(w)
						args, places := c.prepare(names)
						if p := places[i]; spoilers[kind](w, p.value) {
							judge(t, name, p, kind, c.run(t, args))
						}
					})
				}
			}
		})
	}
}

func candidates(p place) []string {
	switch v := p.value; {
	case v.Kind() != reflect.Interface && isHandle(v) && strings.HasPrefix(p.path[0], "the "):
		return []string{"nil or zero", "a zero handle", "closed"}
	case v.Kind() != reflect.Interface && isHandle(v):
		return []string{"nil or zero", "a zero handle", "closed", "of another device"}
	case v.CanInt():
		return []string{"nil or zero", "negative", "huge"}
	case v.CanUint(), v.Kind() == reflect.Slice:
		return []string{"nil or zero", "huge"}
	}
	return []string{"nil or zero"}
}

// parameters returns the names of a function's arguments. A receiver's is its type.
func parameters(f *ast.FuncDecl) (names []string) {
	if f.Recv != nil {
		typ := f.Recv.List[0].Type
		if pointer, ok := typ.(*ast.StarExpr); ok {
			typ = pointer.X
		}
		names = append(names, fmt.Sprint("the ", typ))
	}
	for _, field := range f.Type.Params.List {
		for _, name := range field.Names {
			names = append(names, name.Name)
		}
	}
	return names
}

func TestEveryFunctionThatCanFailIsCalled(t *testing.T) {
	reportsOthers := []string{"verbs.WC.Err", "verbs.PostError.Unwrap", "cm.RejectError.Unwrap"}
	for _, pkg := range []string{"verbs", "cm"} {
		for name, f := range public()[pkg].funcs() {
			if r := f.Decl.Type.Results; r != nil && fmt.Sprint(r.List[len(r.List)-1].Type) == "error" && !slices.Contains(reportsOthers, name) {
				assert.NotNil(t, calls[name], name)
			}
		}
	}
}

// TestMethodsOfNilAndZeroReturn covers those that cannot fail too.
func TestMethodsOfNilAndZeroReturn(t *testing.T) {
	types := slices.AppendSeq([]reflect.Type{
		reflect.TypeFor[*verbs.DeviceSet](), reflect.TypeFor[*verbs.PostError](), reflect.TypeFor[*cm.RejectError](),
		reflect.TypeFor[*cm.Conn](), reflect.TypeFor[*cm.Listener](), reflect.TypeFor[*cm.Request](),
	}, maps.Keys(handles))
	for _, typ := range types {
		for _, receiver := range []reflect.Value{reflect.Zero(typ), reflect.New(typ.Elem())} {
			for i := range typ.NumMethod() {
				method := receiver.Method(i)
				args := make([]reflect.Value, method.Type().NumIn())
				for j := range args {
					args[j] = reflect.Zero(method.Type().In(j))
				}
				if method.Type().IsVariadic() {
					args = args[:len(args)-1]
				}
				assert.NotPanics(t, func() { method.Call(args) }, "%v.%s", typ, typ.Method(i).Name)
			}
		}
	}
}
