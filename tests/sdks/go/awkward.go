// What Go offers that could make a mask wrong in silence. The input names what to try.

package main

import (
	secure "crypto/rand"
	"fmt"
	"maps"
	old "math/rand"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"

	"walmask"
)

func attempt(value string, key walmask.Key) (result string) {
	switch value {
	case "random":
		return fmt.Sprint(rand.Uint64())
	case "kept":
		return fmt.Sprint(old.Int63())
	case "bytes":
		return secure.Text()
	case "swallow":
		defer func() { recover() }()
		return fmt.Sprint(rand.Uint64())
	case "now":
		return time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
	case "dice":
		return fmt.Sprint(key.Dice("a").Uint64())
	case "order":
		numbers := map[string]bool{}
		for number := range 100 {
			numbers[fmt.Sprint(number)] = true
		}
		return fmt.Sprint(slices.Collect(maps.Keys(numbers)))
	case "churn":
		runtime.GC()
		return "collected"
	case "file":
		_, err := os.ReadFile("plugin.go")
		return fmt.Sprint(err)
	}
	panic("out of range")
}

// salt draws while its mask is set up, when the host has only the bytes that it gives to `init`.
type salt string

func (s *salt) UnmarshalText([]byte) error {
	defer func() { recover() }()
	*s = salt(secure.Text())
	return nil
}

func init() {
	walmask.Register(
		walmask.Mask{Name: "stable", Func: attempt},
		walmask.Mask{Name: "fresh", Func: attempt, NotDeterministic: true},
		walmask.Mask{Name: "salted", Func: func(options struct{ Salt salt }) salt { return options.Salt }},
		walmask.Mask{Name: "misfit", Func: func(time.Time) string { return "" }},
	)
}
