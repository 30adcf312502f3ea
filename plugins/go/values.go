package walmask

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
)

var (
	integers  = []string{"int2", "int4", "int8"}
	fractions = []string{"float4", "float8", "numeric"}
	numbers   = slices.Concat(integers, fractions)
)

// For each kind but a string, the column types that it can be read from, and those that it can be written as.
var conversions = map[reflect.Kind]struct{ reads, suits []string }{
	reflect.Int32:   {integers[:2], numbers},
	reflect.Int64:   {integers, numbers},
	reflect.Int:     {integers, numbers},
	reflect.Float64: {numbers, fractions},
	reflect.Bool:    {[]string{"bool"}, []string{"bool"}},
}

// valueType is that of an input or an output.
type valueType struct {
	base     reflect.Type
	nullable bool
}

func valueTypeOf(declared reflect.Type) (valueType, error) {
	found := valueType{declared, declared.Kind() == reflect.Pointer}
	if found.nullable {
		found.base = declared.Elem()
	}
	if _, known := conversions[found.base.Kind()]; !known && found.base.Kind() != reflect.String {
		const usable = "string, int32, int64, int, float64 or bool, or a pointer to one for NULL"
		return found, fmt.Errorf("a mask's value cannot be %s: use %s", declared, usable)
	}
	return found, nil
}

func (t valueType) reads(columnType string) bool {
	return t.base.Kind() == reflect.String || slices.Contains(conversions[t.base.Kind()].reads, columnType)
}

func (t valueType) suits(columnType string) bool {
	return slices.Contains(conversions[t.base.Kind()].suits, columnType)
}

// parse reads Postgres's text into an argument.
func (t valueType) parse(text string, isNull bool, into reflect.Value) error {
	switch {
	case t.nullable && isNull:
		into.SetZero()
		return nil
	case t.nullable:
		into.Set(reflect.New(t.base))
		into = into.Elem()
	case isNull && t.base.Kind() != reflect.String:
		return fmt.Errorf("an input is NULL; to accept that, take a *%s", t.base)
	}
	switch t.base.Kind() {
	case reflect.String:
		into.SetString(text)
	case reflect.Bool:
		into.SetBool(text == "t")
	case reflect.Float64:
		number, err := strconv.ParseFloat(text, 64)
		into.SetFloat(number)
		return err
	default:
		number, err := strconv.ParseInt(text, 10, t.base.Bits())
		into.SetInt(number)
		return err
	}
	return nil
}

// column is one input of a batch.
type column struct {
	data  string
	ends  []uint32
	nulls []byte
}

func (c column) at(row int) (text string, isNull bool) {
	var start uint32
	if row > 0 {
		start = c.ends[row-1]
	}
	return c.data[start:c.ends[row]], c.nulls[row] != 0
}

// packed is one output of a batch.
type packed struct {
	data  []byte
	ends  []uint32
	nulls []byte
}

// push adds a result as Postgres prints it.
func (p *packed) push(result reflect.Value) {
	var null byte
	switch value := reflect.Indirect(result); value.Kind() {
	case reflect.Invalid:
		null = 1
	case reflect.String:
		p.data = append(p.data, value.String()...)
	case reflect.Bool:
		p.data = append(p.data, strconv.FormatBool(value.Bool())[0])
	case reflect.Float64:
		p.data = appendFloat(p.data, value.Float())
	default:
		p.data = strconv.AppendInt(p.data, value.Int(), 10)
	}
	p.ends, p.nulls = append(p.ends, uint32(len(p.data))), append(p.nulls, null)
}

func appendFloat(text []byte, number float64) []byte {
	switch {
	case math.IsInf(number, 1):
		return append(text, "Infinity"...)
	case math.IsInf(number, -1):
		return append(text, "-Infinity"...)
	}
	return strconv.AppendFloat(text, number, 'f', -1, 64)
}
