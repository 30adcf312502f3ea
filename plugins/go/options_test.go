package walmask

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

type town struct {
	ZipCode string
	People  int `json:",string" default:"7"`
}

type Shared struct{ Table int }

type hidden struct{ Table int }

// read gives the option `table` as it prints, or the refusal.
func read[Options any](table string) string {
	options, err := readOptions(`{"table":`+table+`}`, reflect.TypeFor[Options]())
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(options.FieldByName("Table"))
}

func readAs[T any](table string) string { return read[struct{ Table T }](table) }

func TestOptionsAreReadExactlyOrRefused(t *testing.T) {
	type alike struct {
		Ref string `json:"_id"`
		ID  string `json:"id"`
	}
	for index, it := range [][2]string{
		{readAs[alike](`{"_id":"one","id":"two"}`), "{one two}"},
		{readAs[alike](`{"id":"two","typo":"x"}`), "without `_id`"},
		{readAs[map[string]int64](`{"a":9007199254740993}`), "map[a:9007199254740993]"},
		{readAs[map[string]any](`{"a":[1.5,null,{"b":"c"}]}`), "map[a:[1.5 <nil> map[b:c]]]"},
		{readAs[map[string]any](`{"canary":[{"b":-9007199254740993}]}`), "`table` has a number too large"},
		{readAs[map[string]int](`{"canary":null}`), "`table` must be map[string]int"},
		{readAs[[]string](`["canary",null]`), "must be []string"},
		{readAs[[]*int](`[null]`), "[<nil>]"},
		{readAs[int](`null`), "must be int"},
		{readAs[int8](`300`), "must be int8"},
		{readAs[string](`1`), "must be string"},
		{readAs[[2]int](`[1,2]`), "[1 2]"},
		{readAs[[2]int](`[1,2,3]`), "must be [2]int"},
		{readAs[[2]int](`[1]`), "must be [2]int"},
		{readAs[map[int]string](`{"1":"a"}`), "map[1:a]"},
		{readAs[map[int]string](`{"010":"canary"}`), "must be map[int]string"},
		{readAs[map[int]string](`{"0":"a","-0":"b"}`), "two spellings"},
		{readAs[[]netip.Addr](`["10.0.0.1"]`), "[10.0.0.1]"},
		{readAs[[]netip.Addr](`["canary"]`), "must be []netip.Addr"},
		{readAs[[]town](`[{"zip_code":"a"},{"Zip Code":"b","PEOPLE":"12"}]`), "[{a 7} {b 12}]"},
		{readAs[[]town](`[{"zip_code":"a","people":"1,000"}]`), "must be []walmask.town"},
		{readAs[map[string]town](`{"canary":{"people":1}}`), "`table` has a record without `zip_code`"},
		{readAs[town](`{"zip_code":"a","canary":1}`), "that walmask.town lacks"},
		{readAs[town](`{"zip_code":"a","ZipCode":"b"}`), "repeated"},
		{read[struct{ *Shared }](`41`), "41"},
		{read[struct{ *hidden }](`1`), "embed that without the pointer"},
	} {
		if got, want := it[0], it[1]; !strings.Contains(got, want) || strings.Contains(got, "canary") {
			t.Errorf("case %d: got %q, want %q", index, got, want)
		}
	}
}

func TestADefaultIsReadWholeOrRefused(t *testing.T) {
	for usual, isSound := range map[string]bool{"1000": true, "1,000": false, "010": false, "1 2": false, "": false, "null": false} {
		field := reflect.StructField{Name: "Size", Type: reflect.TypeFor[int](), Tag: reflect.StructTag(`default:"` + usual + `"`)}
		options, err := readOptions("{}", reflect.StructOf([]reflect.StructField{field}))
		if isSound != (err == nil) || isSound && options.Field(0).Int() != 1000 {
			t.Errorf("%q: got %v, %v", usual, options, err)
		}
	}
}
