package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"
)

// chart draws a panel of bars for each load, the fastest store first.
func chart(tables []table) []byte {
	const (
		margin, top           = 20, 64
		columns, panelWidth   = 2, 420
		labelWidth, barWidth  = 135, 205
		rowHeight, titleSpace = 20, 44
	)
	var body bytes.Buffer
	text := func(x, y int, style, s string) {
		fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y, style, html.EscapeString(s))
	}
	const bold = ` font-weight="bold"`
	text(margin, 30, bold+` font-size="17"`, "Durable operations per second: longer is faster")
	text(margin, 50, ` fill="#57606a"`, "Labels give the mean time of one. The floor is a bare overwrite and flush, not a store.")
	y := top
	for row := range slices.Chunk(tables, columns) {
		tallest := 0
		for column, t := range row {
			x := margin + column*panelWidth
			text(x, y+20, bold+` font-size="14"`, t.load.name)
			results := slices.SortedStableFunc(slices.Values(t.results), func(a, b result) int { return cmp.Compare(a.mean, b.mean) })
			tallest = max(tallest, len(results))
			for i, r := range results {
				colour, style := "#8c959f", ""
				switch r.name {
				case subject, "FileStore":
					colour, style = "#0969da", bold
				case baseline:
					colour = "#d0d7de"
				}
				at, width := y+30+i*rowHeight, max(1, int(barWidth*float64(results[0].mean)/float64(max(1, r.mean))))
				text(x+labelWidth-8, at+12, style+` text-anchor="end"`, r.name)
				fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"15\" fill=\"%s\"/>\n", x+labelWidth, at, width, colour)
				text(x+labelWidth+width+6, at+12, style, short(r.mean))
			}
		}
		y += titleSpace + tallest*rowHeight
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328" role="img">
<title>The speed of offsetstore's stores and their peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, 2*margin+columns*panelWidth, y+margin/2, body.Bytes())
}
