// Command scale is the Go half of `cargo xtask scale`: it loads a cluster, is the client-go peer, and takes the measurements.
package main

import (
	"fmt"
	"os"
	"strconv"
)

func main() {
	switch arguments := os.Args[2:]; os.Args[1] {
	case "load":
		nodes := must(strconv.Atoi(arguments[2]))
		storage{arguments[0], arguments[1]}.load(func(put sink) { cluster(put, nodes, false) })
	case "peer":
		peer()
	case "measure":
		measure(storage{arguments[0], arguments[1]}, must(strconv.Atoi(arguments[2])), arguments[3])
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
