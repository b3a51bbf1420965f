// Package project tests the repository as a whole: the order of its imports, and that its docs agree with its code.
package project

// The table in docs/settings.md is written by the test that checks it.
//go:generate go test -count=1 -run ^TestSettingsPageIsCurrent$ . -update
