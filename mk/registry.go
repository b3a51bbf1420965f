package mk

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

var registry = struct {
	sync.Mutex
	classes map[string]*Class
}{classes: map[string]*Class{hostClass.Name: hostClass}}

// Register makes a class known to [Open] and [Count]. Call it from an init function. It keeps a copy of the table.
// It panics if the class is nil, if its name is malformed or taken, or if it has a hook without one that that needs.
func Register(class *Class) {
	if class == nil {
		panic("mk: Register of a nil class")
	}
	if class.Name == "" || strings.Trim(class.Name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		panic(fmt.Sprintf("mk: Register of class %q: a name is lower-case letters, digits and underscores", class.Name))
	}
	if need := class.unmetNeed(); need != "" {
		panic(fmt.Sprintf("mk: Register of class %q: %s", class.Name, need))
	}
	registry.Lock()
	defer registry.Unlock()
	if registry.classes[class.Name] != nil {
		panic(fmt.Sprintf("mk: Register of class %q: the name is taken", class.Name))
	}
	registry.classes[class.Name] = new(*class)
}

func (c *Class) unmetNeed() string {
	switch {
	case c.StreamCreate != nil && (c.EventRecord == nil || c.EventWait == nil):
		return "StreamCreate needs EventRecord and EventWait"
	case c.Hold != nil && c.Release == nil:
		return "Hold needs Release"
	case c.Export != nil && c.Import == nil:
		return "Export needs Import"
	}
	return ""
}

// Classes returns a copy of each registered class, in order of name, for programs that describe or check classes. Call
// their hooks only from those of a class of your own.
func Classes() []Class {
	registry.Lock()
	defer registry.Unlock()
	var classes []Class
	for _, name := range slices.Sorted(maps.Keys(registry.classes)) {
		classes = append(classes, *registry.classes[name])
	}
	return classes
}

func findClass(name string) (*Class, error) {
	registry.Lock()
	defer registry.Unlock()
	if class := registry.classes[name]; class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("unknown class %q (this program has %s): importing a class's package registers it",
		name, strings.Join(slices.Sorted(maps.Keys(registry.classes)), ", "))
}
