// Command get makes requests to the site whose URL is on standard input.
package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"strings"
	"sync"
	"time"
)

func text(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func main() {
	given, _ := io.ReadAll(os.Stdin)
	base := string(given)
	jar, _ := cookiejar.New(nil)
	client := http.Client{Jar: jar}
	fmt.Println(text(client.Get(base + "/login")))
	fmt.Println(text(client.Get(base + "/zipped")))
	fmt.Println(text(client.Post(base+"/mirror", "text/plain", io.MultiReader(strings.NewReader("in chunks")))))

	var group sync.WaitGroup
	met := make([]string, 8)
	for index := range met {
		group.Add(1)
		go func(into *string) {
			defer group.Done()
			*into = text(client.Get(base + "/meet"))
		}(&met[index])
	}
	group.Wait()
	fmt.Println("met", len(strings.Join(met, "")))

	fmt.Println(text(client.Get("https://other.invalid/")))
	client.Timeout = 200 * time.Millisecond
	fmt.Println(text(client.Get(base + "/hang")))
}
