package walmask

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// isOptions tells a struct of options from one such as time.Time, which an author may have meant as an input.
func isOptions(parameter reflect.Type) bool {
	return parameter.Kind() == reflect.Struct && (parameter.NumField() == 0 || len(optionFields(parameter)) > 0)
}

func optionFields(options reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(options), func(field reflect.StructField) bool {
		return field.Anonymous || !field.IsExported() || field.Tag.Get("json") == "-"
	})
}

// optionName is the one in the field's json tag, or else the field's own in snake case.
func optionName(field reflect.StructField) string {
	if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
		return name
	}
	var name []rune
	var previous rune
	for _, letter := range field.Name {
		if unicode.IsUpper(letter) && unicode.IsLower(previous) {
			name = append(name, '_')
		}
		name, previous = append(name, unicode.ToLower(letter)), letter
	}
	return string(name)
}

// readOptions fills a struct from a rule's options.
func readOptions(text string, declared reflect.Type) (reflect.Value, error) {
	options, fields := reflect.New(declared).Elem(), optionFields(declared)
	parsed, _ := parseJSON(text)
	given, isObject := parsed.(map[string]any)
	if !isObject {
		return options, errors.New("its options are not a JSON object")
	}
	var known []string
	for _, field := range fields {
		known = append(known, optionName(field))
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, name) {
			return options, unknownOption(name, known)
		}
	}
	for index, field := range fields {
		name := known[index]
		value, isGiven := given[name]
		if !isGiven && isRequired(field) {
			return options, fmt.Errorf("it needs the option `%s`", name)
		}
		if err := fillField(options, field, value, isGiven); err == errMismatch {
			return options, fmt.Errorf("option `%s` must be %s", name, strings.TrimPrefix(field.Type.String(), "*"))
		} else if err != nil {
			return options, fmt.Errorf("option `%s` %w", name, err)
		}
	}
	return options, nil
}

func isRequired(field reflect.StructField) bool {
	_, hasDefault := field.Tag.Lookup("default")
	return !hasDefault && field.Type.Kind() != reflect.Pointer
}

func unknownOption(name string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("it takes no options, but was given `%s`", name)
	}
	return fmt.Errorf("it has no option `%s`; its options are `%s`", name, strings.Join(known, "`, `"))
}
