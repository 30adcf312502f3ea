package main

import (
	"encoding/hex"

	"walmask"
)

type exampleOptions struct {
	Prefix string `default:"user-"`
}

func example(value string, key walmask.Key, options exampleOptions) string {
	// A digest needs the key, so nobody without it can test guesses against the result.
	digest := key.Digest(value)
	return options.Prefix + hex.EncodeToString(digest[:10])
}

func init() {
	walmask.Register(walmask.Mask{
		Name:          "example",
		Summary:       "A stable pseudonym",
		Func:          example,
		Version:       "1",
		CollisionFree: true,
	})
}

// Go needs this, but it never runs.
func main() {}
