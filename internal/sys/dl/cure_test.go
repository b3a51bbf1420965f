package dl

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestInstallingIsAdvisedOnlyWhereItHelps(t *testing.T) {
	for cause, helps := range map[error]bool{os.ErrNotExist: true, errors.ErrUnsupported: false} {
		if err := WithCure(fmt.Errorf("cannot load: %w", cause), "install it"); !errors.Is(err, cause) || strings.Contains(err.Error(), "install") != helps {
			t.Errorf("got %v", err)
		}
	}
}
