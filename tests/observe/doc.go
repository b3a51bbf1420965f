// Package observe tests counts, logs, profiles and traces as a user meets them.
package observe
