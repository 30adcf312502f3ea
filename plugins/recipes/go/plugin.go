// Masks made of gofakeit and Google's uuid. See docs/plugin-libraries.md.
package main

import (
	"github.com/brianvoe/gofakeit/v7"
	"github.com/google/uuid"

	"walmask"
)

func name(value string, key walmask.Key) string {
	return gofakeit.NewFaker(key.Dice(value), false).Name()
}

func init() {
	walmask.Register(
		walmask.Mask{Name: "name", Summary: "An English name, the same for equal inputs", Func: name},
		walmask.Mask{Name: "fresh_id", Summary: "A random UUID", Func: uuid.NewString, NotDeterministic: true},
	)
}

func main() {}
