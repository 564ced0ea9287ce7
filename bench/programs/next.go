// An ordinary program: reads a number, and prints the next.
package main

import (
	"fmt"
	"os"
)

func main() {
	var number int64
	if _, err := fmt.Scan(&number); err != nil {
		os.Exit(1)
	}
	fmt.Println(number + 1)
}
