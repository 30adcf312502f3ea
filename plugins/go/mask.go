// Package walmask turns Go functions into masks for walmask.
//
//	func shorten(value string) string { return fmt.Sprintf("%.1s", value) }
//
//	func init() {
//		walmask.Register(walmask.Mask{Name: "shorten", Summary: "The first letter", Func: shorten})
//	}
//
// Outside the sandbox a mask stays an ordinary function, which a test calls with [TestKey].
package walmask

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Mask is a function, and what it promises. walmask checks every result against the promises.
type Mask struct {
	Name    string
	Summary string
	// Func takes the inputs in order, and anywhere among them a [Key] and a struct of options. An input is a
	// string, int32, int64, int, float64 or bool, or a pointer to one, which is nil for NULL. A variadic
	// parameter takes any further inputs. It returns one such value for each column, and may end with an error.
	Func any
	// Version changes whenever the results do. It is "1" if empty.
	Version string
	// NotDeterministic says that equal inputs may give different results, and allows randomness.
	NotDeterministic bool
	// CollisionFree says that different inputs give different results.
	CollisionFree bool
	// KeepsType says that a string result is a valid value of the column's own type.
	KeepsType bool
	// Longest is the most characters in a result, or 0 if that is unknown.
	Longest uint32
}

var definitions []*definition

// Register adds masks to the plugin. Call it from an init function, since main never runs.
func Register(masks ...Mask) {
	for _, mask := range masks {
		added := define(mask)
		sameName := func(it *definition) bool { return strings.EqualFold(it.Name, mask.Name) }
		if index := slices.IndexFunc(definitions, sameName); index >= 0 {
			definitions[index].fault = fmt.Errorf("two masks are named `%s`", mask.Name)
		} else {
			definitions = append(definitions, added)
		}
	}
}

type definition struct {
	Mask
	function reflect.Value
	// Its parameters, by their positions. The key's and the options' are -1 if it has none.
	inputs       []int
	key, options int
	outputs      []valueType
	canFail      bool
	// Why the function cannot be a mask. Each use is refused with it, which tells more than a plugin that cannot start.
	fault error
}

func define(mask Mask) *definition {
	mask.Version = cmp.Or(mask.Version, "1")
	d := &definition{Mask: mask, function: reflect.ValueOf(mask.Func), key: -1, options: -1}
	if d.function.Kind() != reflect.Func || d.function.IsNil() {
		d.fault = errors.New("its Func is not a function")
	} else {
		d.fault = errors.Join(d.readResults(), d.readParameters())
	}
	return d
}

func (d *definition) readParameters() error {
	for index := range d.function.Type().NumIn() {
		parameter := d.parameter(index)
		isKey := parameter == reflect.TypeFor[Key]()
		switch _, err := valueTypeOf(parameter); {
		case err == nil:
			d.inputs = append(d.inputs, index)
		case d.isVariadic(index):
			return err
		case isKey && d.key < 0:
			d.key = index
		case !isKey && isOptions(parameter) && d.options < 0:
			d.options = index
		default:
			return err
		}
	}
	return nil
}

func (d *definition) readResults() error {
	signature := d.function.Type()
	count := signature.NumOut()
	if d.canFail = count > 0 && signature.Out(count-1) == reflect.TypeFor[error](); d.canFail {
		count--
	}
	if count == 0 {
		return errors.New("its Func returns no value")
	}
	var fault error
	for index := range count {
		output, err := valueTypeOf(signature.Out(index))
		d.outputs, fault = append(d.outputs, output), cmp.Or(fault, err)
	}
	return fault
}

func (d *definition) isVariadic(index int) bool {
	return d.function.Type().IsVariadic() && index >= d.function.Type().NumIn()-1
}

// parameter is the type of the argument at this position.
func (d *definition) parameter(index int) reflect.Type {
	signature := d.function.Type()
	if d.isVariadic(index) {
		return signature.In(signature.NumIn() - 1).Elem()
	}
	return signature.In(index)
}
