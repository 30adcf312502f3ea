package walmask

// Fills Go's types from JSON. encoding/json would take null for any type, leave a missing field empty, cut an array
// short and round an integer, and its errors may quote a value. The errors here follow an option's name.

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
)

var errMismatch = errors.New("has a value of the wrong type")

// parseJSON keeps numbers as they are written.
func parseJSON(text string) (value any, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil || strings.TrimSpace(text[decoder.InputOffset():]) != "" {
		return nil, errMismatch
	}
	return value, nil
}

func fill(into reflect.Value, value any) error {
	into.SetZero()
	kind := into.Kind()
	switch {
	case value == nil && (kind == reflect.Pointer || kind == reflect.Interface):
		return nil
	case value == nil:
		return errMismatch
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return fill(into.Elem(), value)
	case kind == reflect.Interface && into.NumMethod() == 0:
		plain, err := untyped(value)
		into.Set(reflect.ValueOf(plain))
		return err
	}
	switch into.Addr().Interface().(type) {
	case json.Unmarshaler, encoding.TextUnmarshaler, *json.Number:
		return unmarshal(into, value)
	}
	switch value := value.(type) {
	case string:
		if kind == reflect.String {
			into.SetString(value)
			return nil
		}
	case []any:
		return fillList(into, value)
	case map[string]any:
		if kind == reflect.Struct {
			return fillRecord(into, value)
		}
		return fillMap(into, value)
	}
	return unmarshal(into, value)
}

func unmarshal(into reflect.Value, value any) error {
	if text, _ := json.Marshal(value); json.Unmarshal(text, into.Addr().Interface()) != nil {
		return errMismatch
	}
	return nil
}

// untyped turns each number into a float64, as encoding/json does for `any`.
func untyped(value any) (_ any, err error) {
	switch value := value.(type) {
	case json.Number:
		number, _ := value.Float64()
		if math.Abs(number) >= 1<<53 {
			err = errors.New("has a number too large for `any` to keep exact; write it as a string, or declare it as int64")
		}
		return number, err
	case []any:
		for index := 0; index < len(value) && err == nil; index++ {
			value[index], err = untyped(value[index])
		}
	case map[string]any:
		for key, item := range value {
			if value[key], err = untyped(item); err != nil {
				break
			}
		}
	}
	return value, err
}

func fillList(into reflect.Value, items []any) error {
	if into.Kind() == reflect.Slice {
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	} else if into.Kind() != reflect.Array || into.Len() != len(items) {
		return errMismatch
	}
	for index, item := range items {
		if err := fill(into.Index(index), item); err != nil {
			return err
		}
	}
	return nil
}

func fillMap(into reflect.Value, entries map[string]any) error {
	if into.Kind() != reflect.Map {
		return errMismatch
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(entries)))
	key, item := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
	for name, value := range entries {
		if fill(key, name) != nil && fillFromText(key, name) != nil {
			return errMismatch
		}
		if err := fill(item, value); err != nil {
			return err
		}
		into.SetMapIndex(key, item)
	}
	if into.Len() != len(entries) {
		return errors.New("has one key in two spellings")
	}
	return nil
}

// A table's header may spell ZipCode as zip_code or Zip Code.
var withoutGaps = strings.NewReplacer("_", "", "-", "", " ", "")

func fillRecord(into reflect.Value, entries map[string]any) error {
	fold := func(name string) string { return strings.ToLower(withoutGaps.Replace(name)) }
	fields := optionFields(into.Type())
	// An entry that names a field exactly is no other field's, and each fills one field.
	folded := make(map[string]any, len(entries))
	for name, value := range entries {
		if !slices.ContainsFunc(fields, func(it reflect.StructField) bool { return optionName(it) == name }) {
			folded[fold(name)] = value
		}
	}
	used := 0
	for _, field := range fields {
		name := optionName(field)
		value, isGiven := entries[name]
		if !isGiven {
			value, isGiven = folded[fold(name)]
			delete(folded, fold(name))
		}
		if isGiven {
			used++
		} else if isRequired(field) {
			return fmt.Errorf("has a record without `%s`", optionName(field))
		}
		if err := fillField(into, field, value, isGiven); err != nil {
			return err
		}
	}
	if used < len(entries) {
		return fmt.Errorf("has a record with a field that is repeated, or that %s lacks", into.Type())
	}
	return nil
}

func fillField(record reflect.Value, field reflect.StructField, value any, isGiven bool) error {
	into := record
	for _, index := range field.Index {
		if into.Kind() == reflect.Pointer && into.IsNil() {
			if !into.CanSet() {
				return fmt.Errorf("is behind the unexported %s; embed that without the pointer", into.Type())
			}
			into.Set(reflect.New(into.Type().Elem()))
		}
		into = reflect.Indirect(into).Field(index)
	}
	if usual, hasDefault := field.Tag.Lookup("default"); hasDefault && fillFromText(into, usual) != nil {
		return fmt.Errorf("has a `default` tag on %s that is not JSON for %s", field.Name, field.Type)
	}
	if !isGiven {
		return nil
	}
	if text, isText := value.(string); isText && slices.Contains(strings.Split(field.Tag.Get("json"), ",")[1:], "string") {
		return fillFromText(into, text)
	}
	return fill(into, value)
}

// fillFromText takes the text itself for a string, and as JSON for any other type.
func fillFromText(into reflect.Value, text string) error {
	if base := into.Type(); base.Kind() == reflect.String || base.Kind() == reflect.Pointer && base.Elem().Kind() == reflect.String {
		return fill(into, text)
	}
	value, err := parseJSON(text)
	if err != nil {
		return err
	}
	return fill(into, value)
}
