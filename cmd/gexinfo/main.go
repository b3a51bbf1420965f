// Gexinfo says which kinds of memory, conduits, interfaces and settings a program would find on this host, and for each
// that is missing, why.
//
//	gexinfo [-json]
//
// It opens each device and each conduit, and sends only over loopback. See docs/kinds.md.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
)

func main() {
	asJSON := flag.Bool("json", false, "print JSON in place of text")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "gexinfo: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}
	found := survey(context.Background(), os.Environ())
	var err error
	if *asJSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(found)
	} else {
		err = found.print(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gexinfo:", err)
		os.Exit(1)
	}
}
