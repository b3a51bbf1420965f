package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

func (r report) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(name, found, missing string) {
		if missing != "" {
			found = "missing: " + missing
		}
		fmt.Fprintf(w, "  %s\t%s\n", name, found)
	}
	fmt.Fprintf(w, "Processor\n  %s\t%s reduction kernels\n\nKinds\n", r.Arch, r.Vectors)
	for _, k := range r.Kinds {
		line(k.Class, strings.Join(append([]string{"segments"}, k.Features...), ", "), k.Missing)
		for _, d := range k.Devices {
			line("  "+d.Spec, d.Description, d.Missing)
		}
	}
	fmt.Fprint(w, "\nConduits\n")
	for _, c := range r.Conduits {
		line(c.Name, strings.TrimSuffix("works, on "+c.Port, ", on "), c.Missing)
		for _, p := range c.Providers {
			found := "provider on " + strings.Join(p.Domains, ", ")
			if p.DeviceMemory {
				found += ", with device memory"
			}
			line("  "+p.Name, found, "")
		}
	}
	fmt.Fprint(w, "\nInterfaces to other hosts\n")
	for _, i := range r.Interfaces {
		line(i.Name, fmt.Sprintf("%s, MTU %d", strings.Join(i.Addresses, " "), i.MTU), i.Missing)
	}
	fmt.Fprint(w, "\nSettings\n")
	for _, s := range r.Settings {
		value := s.Value
		if s.Default {
			value = cmp.Or(value, "chosen at run time") + " (default)"
		}
		line(s.Name, value, "")
	}
	if len(r.Problems) > 0 {
		fmt.Fprintf(w, "\nProblems\n  %s\n", strings.Join(r.Problems, "\n  "))
	}
	return w.Flush()
}
