// Greets the one item of the input `name`. Standard output is the result.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
)

func main() {
	// Each item of an input is a file.
	items, err := filepath.Glob("/in/name/*")
	if err != nil || len(items) != 1 {
		log.Fatalf("the input `name` has %d items; give it one", len(items))
	}
	name, err := os.ReadFile(items[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Hello, %s!\n", name)
}
