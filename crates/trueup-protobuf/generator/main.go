// Command generator writes the crate's field table and test vectors from the types of k8s.io/api.
//
// Run it with `go run .` in this folder, after raising the k8s.io modules to a new release.
package main

import (
	"log"
	"os"
	"runtime/debug"
	"strings"
)

func main() {
	for path, content := range map[string][]byte{
		"../src/table.rs":           table(kinds(), kubernetesMinor()),
		"../tests/vectors.jsonl.gz": vectors(kinds()),
	} {
		check(os.WriteFile(path, content, 0o644))
	}
}

// kubernetesMinor reads 37 out of k8s.io/api's version, v0.37.2.
func kubernetesMinor() string {
	info, _ := debug.ReadBuildInfo()
	for _, module := range info.Deps {
		if module.Path == "k8s.io/api" {
			return strings.Split(module.Version, ".")[1]
		}
	}
	panic("k8s.io/api is not among the dependencies")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
