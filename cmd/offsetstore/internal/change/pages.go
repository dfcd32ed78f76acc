package change

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// The command keeps two stacks among the history's pages. A page is gzipped JSON, and its
// name is PREFIX-NUMBER-RANDOM. It is numbered since a clock may step back.
const (
	changePrefix = "undo1-"
	markPrefix   = "consume1-"

	maxChanges = 50
	stackRoom  = 6 << 20 // the newest is kept in any case
)

type pageContent interface{ change | mark }

// stack returns the pages, newest first.
func stack(ctx context.Context, s stores.Store, prefix string) (pages []string, sizes map[string]int64, err error) {
	sizes, err = s.Pages(ctx)
	pages = slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(page string) bool { return !strings.HasPrefix(page, prefix) })
	slices.Reverse(pages)
	return pages, sizes, err
}

func push[C pageContent](ctx context.Context, s stores.Store, prefix string, content C) (page string, _ error) {
	pages, _, err := stack(ctx, s, prefix)
	if err != nil {
		return "", err
	}
	var last int
	if len(pages) > 0 {
		last, _ = strconv.Atoi(strings.Split(pages[0], "-")[1])
	}
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	if err := errors.Join(json.NewEncoder(zip).Encode(content), zip.Close()); err != nil {
		return "", err
	}
	page = fmt.Sprintf("%s%09d-%08x", prefix, last+1, rand.Uint32())
	return page, s.WritePage(ctx, page, data.Bytes())
}

// top reads the newest page. Its name is "" if there is none.
func top[C pageContent](ctx context.Context, s stores.Store, prefix string) (page string, content C, _ error) {
	pages, _, err := stack(ctx, s, prefix)
	if err != nil || len(pages) == 0 {
		return "", content, err
	}
	data, err := s.ReadPage(ctx, pages[0])
	if err != nil {
		return "", content, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(zip) // to its end, where the checksum is
	}
	if err == nil {
		err = json.Unmarshal(data, &content)
	}
	if err != nil {
		return "", content, fmt.Errorf("its page %s is damaged: %w", pages[0], err)
	}
	return pages[0], content, nil
}

// trim keeps at most so many pages. It goes from the oldest, so that no gap arises.
func trim(ctx context.Context, s stores.Store, prefix string, keep int) error {
	pages, sizes, err := stack(ctx, s, prefix)
	var size int64
	for i, page := range pages {
		if size += sizes[page]; size > stackRoom {
			keep = min(keep, max(i, 1))
		}
	}
	for i := len(pages) - 1; i >= keep && err == nil; i-- {
		err = s.WritePage(ctx, pages[i], nil)
	}
	return err
}
