// Report adds up summaries, and prints the totals and the ten busiest paths.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"

	"accesslog/traffic"
)

func main() {
	log.SetFlags(0)
	var total traffic.Summary
	for summaries := json.NewDecoder(os.Stdin); summaries.More(); {
		var one traffic.Summary
		if err := summaries.Decode(&one); err != nil {
			log.Fatalf("cannot read a summary: %v", err)
		}
		total.Add(one)
	}
	fmt.Printf("%d requests, %d bytes, %d unreadable lines\n", total.Requests, total.Bytes, total.Unreadable)

	var names []string
	for name := range total.Paths {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(total.Paths[b].Requests, total.Paths[a].Requests), cmp.Compare(a, b))
	})
	for _, name := range names[:min(len(names), 10)] {
		fmt.Printf("%d\t%d\t%s\n", total.Paths[name].Requests, total.Paths[name].Errors, name)
	}
}
