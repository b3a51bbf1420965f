package project

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(path.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var (
	goBlock    = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	codeBlock  = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	codeSpan   = regexp.MustCompile("`[^`]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?m:^\[[^\]]+\]: +(\S+))`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInASlug = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// The tests of examples/hello run that program, and so the README's.
func TestReadmeShowsHello(t *testing.T) {
	blocks := goBlock.FindAllStringSubmatch(read(t, "README.md"), -1)
	if len(blocks) != 1 || blocks[0][1] != read(t, "examples/hello/main.go") {
		t.Errorf("README.md has %d Go code blocks; want one, an exact copy of examples/hello/main.go", len(blocks))
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	pages := []string{"README.md"}
	err := fs.WalkDir(os.DirFS(root), "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target := match[1] + match[2]
			if strings.Contains(target, ":") {
				continue
			}
			relative, anchor, _ := strings.Cut(target, "#")
			file := page
			if relative != "" {
				file = path.Join(path.Dir(page), relative)
			}
			if _, err := fs.Stat(os.DirFS(root), file); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && path.Ext(file) == ".md" && !slices.Contains(anchors(read(t, file)), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", page, target, file)
			}
		}
	}
}

// anchors returns the names by which links reach a page's headings.
func anchors(page string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(notInASlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}
