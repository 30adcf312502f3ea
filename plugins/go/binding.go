package walmask

import (
	"fmt"
	"reflect"
)

// binding is a mask with its options, for columns of known types.
type binding struct {
	*definition
	// Reused for each row.
	arguments []reflect.Value
	reads     []input
}

type input struct {
	valueType
	argument reflect.Value
}

// bind takes the inputs' types by Postgres's short names. Its error is shown to the operator.
func (d *definition) bind(options string, columns []string, key Key) (*binding, error) {
	if d.fault != nil {
		return nil, d.fault
	}
	signature := d.function.Type()
	optionsType := reflect.TypeFor[struct{}]()
	if d.options >= 0 {
		optionsType = signature.In(d.options)
	}
	given, err := readOptions(options, optionsType)
	if err != nil {
		return nil, err
	}
	positions, err := d.positions(len(columns))
	if err != nil {
		return nil, err
	}
	count := signature.NumIn() - len(d.inputs) + len(positions)
	b := &binding{definition: d, arguments: make([]reflect.Value, count)}
	if d.options >= 0 {
		b.arguments[d.options] = given
	}
	if d.key >= 0 {
		b.arguments[d.key] = reflect.ValueOf(key)
	}
	for index, position := range positions {
		wanted, _ := valueTypeOf(d.parameter(position))
		if !wanted.reads(columns[index]) {
			return nil, fmt.Errorf("its input %d is read as %s, which %s is not", index+1, wanted.base, columns[index])
		}
		b.arguments[position] = reflect.New(d.parameter(position)).Elem()
		b.reads = append(b.reads, input{wanted, b.arguments[position]})
	}
	return b, nil
}

// positions says which argument each column is. A function with no parameter for a value takes any, and sees none.
func (d *definition) positions(columns int) ([]int, error) {
	count := len(d.inputs)
	if d.function.Type().IsVariadic() {
		count--
		if columns >= count {
			positions := append([]int(nil), d.inputs[:count]...)
			for further := range columns - count {
				positions = append(positions, d.inputs[count]+further)
			}
			return positions, nil
		}
	} else if count == 0 || count == columns {
		return d.inputs, nil
	}
	noun := "values"
	if count == 1 {
		noun = "value"
	}
	return nil, fmt.Errorf("it reads %d %s, but the rule gives it %d", count, noun, columns)
}

func (b *binding) apply(rows int, inputs []column) ([]packed, error) {
	outputs := make([]packed, len(b.outputs))
	for index := range outputs {
		outputs[index] = packed{ends: make([]uint32, 0, rows), nulls: make([]byte, 0, rows)}
	}
	for row := range rows {
		for index, input := range b.reads {
			text, isNull := inputs[index].at(row)
			if err := input.parse(text, isNull, input.argument); err != nil {
				return nil, err
			}
		}
		results := b.function.Call(b.arguments)
		if last := results[len(results)-1]; b.canFail && !last.IsNil() {
			return nil, last.Interface().(error)
		}
		for index := range outputs {
			outputs[index].push(results[index])
		}
	}
	return outputs, nil
}
