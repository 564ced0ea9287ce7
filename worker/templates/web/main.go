// An ordinary web server. `go run .` runs it too.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
)

func main() {
	http.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><title>Hello</title><p>Try <a href="/hello/Ada">/hello/Ada</a>.`)
	})
	http.HandleFunc("GET /hello/{name}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := json.Marshal(map[string]string{"greeting": "Hello, " + r.PathValue("name") + "!"})
		w.Header().Set("Content-Type", "application/json")
		w.Write(body)
	})
	log.Fatal(http.ListenAndServe("localhost:3000", nil))
}
