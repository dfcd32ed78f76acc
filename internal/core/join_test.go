package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJoinKeepsEveryErrorAndShowsAFew(t *testing.T) {
	errs := make([]error, 1000)
	for i := range errs {
		errs[i] = fmt.Errorf("failure %d", i)
	}
	err := Join(errs)
	assert.ErrorIs(t, err, errs[999])
	assert.True(t, strings.HasSuffix(err.Error(), "failure 19\nand 980 more"), err)
	assert.NoError(t, Join(make([]error, 1000)))
}
