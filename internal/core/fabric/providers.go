package fabric

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/core/settings"
)

// auto is the value of GEX_CONDUIT that leaves the choice to the providers' preferences.
const auto = "auto"

// Resolve is settings.Resolve, and also checks that the program has the conduit, which gexrun cannot know.
func Resolve(config any, environ []string) (settings.Values, error) {
	values, err := settings.Resolve(config, environ)
	_, unknown := candidates(values.Conduit)
	return values, errors.Join(unknown, err)
}

// UnknownSettings is settings.Unknown, but for the variables of the program's conduits.
func UnknownSettings(environ []string) []string {
	var theirs []string
	for _, p := range conduit.Providers() {
		theirs = append(theirs, p.Variables...)
	}
	return settings.Unknown(slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(theirs, name)
	}))
}

// Settings returns values as a provider reads them.
func Settings(values settings.Values) conduit.Settings {
	return func(name string) string {
		if text, ours := values.Text(name); ours {
			return text
		}
		return os.Getenv(name)
	}
}

// candidate is a provider, and what came of trying it.
type candidate struct {
	conduit.Provider
	end    conduit.Endpoint // nil unless it is open
	whyNot error            // why some peer needs a less preferred one

	standings []standing // by rank; nil unless the ranks have told one another
}

// asked reports whether this rank's settings name hardware of a candidate's.
func (f *Fabric) asked(c *candidate) bool { return c.Asked != nil && c.Asked(Settings(f.values)) }

// candidates returns the conduit over shared memory, and then those that a value of GEX_CONDUIT allows.
func candidates(asked string) ([]*candidate, error) {
	all, names := []*candidate{nil}, []string{auto}
	for _, p := range conduit.Providers() {
		switch allowed := asked == p.Name || asked == auto && p.Preference > 0; {
		case p.OpenShared != nil && (all[0] == nil || asked == p.Name):
			all[0] = &candidate{Provider: p}
		case p.Open != nil && allowed:
			all = append(all, &candidate{Provider: p})
		}
		names = append(names, p.Name)
	}
	if !slices.Contains(names, asked) {
		return nil, fmt.Errorf("GEX_CONDUIT=%q: want one of %s, here or in Config.Conduit; "+
			"a program has another conduit only if it imports that one's package",
			asked, strings.Join(names, ", "))
	}
	return all, nil
}

// job returns what every provider is told.
func (f *Fabric) job(c *candidate, id bootstrap.Identity) *conduit.Job {
	return &conduit.Job{
		Rank: id.Rank, Size: id.Size, Secret: sha256.Sum256(append(id.Secret[:], "conduit "+c.Name...)),
		Timeout: f.values.PeerTimeout, Settings: Settings(f.values), Named: f.values.Conduit == c.Name,
	}
}
