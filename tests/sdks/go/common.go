// The masks of ../cases.toml.

package main

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"math"
	"strings"

	"walmask"
)

type length struct {
	Bytes int `default:"32"`
}

func digest(value string, key walmask.Key, options length) string {
	digest := key.Digest(value)
	return hex.EncodeToString(digest[:options.Bytes])
}

func permute(key walmask.Key, value int64) int64 {
	return int64(key.Permute(uint64(max(value, -value)), math.MaxUint64, 7) / 2)
}

func random() string {
	bytes := make([]byte, 16)
	rand.Read(bytes)
	return hex.EncodeToString(bytes)
}

func capped(salary int64, options struct{ Limit int64 }, bonus *int64) (int64, *int64) {
	if bonus != nil {
		*bonus = min(*bonus, options.Limit)
	}
	return min(salary, options.Limit), bonus
}

func join(values ...*string) string {
	var texts []string
	for _, value := range values {
		if value == nil {
			texts = append(texts, "NULL")
		} else {
			texts = append(texts, *value)
		}
	}
	return strings.Join(texts, "|")
}

func lookup(value string, options struct{ Table map[string]string }) (string, error) {
	fmt.Println("looking up", value)
	if found, ok := options.Table[value]; ok {
		return found, nil
	}
	return "", fmt.Errorf("no %s", value)
}

func init() {
	walmask.Register(
		walmask.Mask{Name: "digest", Func: digest},
		walmask.Mask{Name: "permute", Func: permute},
		walmask.Mask{Name: "random", Func: random, NotDeterministic: true},
		walmask.Mask{Name: "echo", Func: func(a, b, c *string) (*string, *string, *string) { return a, b, c }},
		walmask.Mask{Name: "cap", Func: capped},
		walmask.Mask{Name: "halve", Func: func(number float64, flag bool) (float64, bool) { return number / 2, !flag }},
		walmask.Mask{Name: "join", Func: join},
		walmask.Mask{Name: "lookup", Func: lookup},
	)
}
