// Run with `go test`. A mask is an ordinary function here, under a public test key.

package main

import (
	"testing"

	"walmask"
)

func TestAValueKeepsItsPseudonym(t *testing.T) {
	got := example("Ada Lovelace", walmask.TestKey("example"), exampleOptions{Prefix: "user-"})
	if want := "user-17be24c88a2781f1a3fa"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
