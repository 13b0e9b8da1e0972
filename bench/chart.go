package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// A panel is a bar chart in which shorter is better.
type panel struct {
	title  string
	series []string // names the bars of each group, if there are several
	groups []group
	format func(float64) string
	mark   float64 // a value to draw a line at, or zero
}

type group struct {
	label string
	bars  []bar
}

type bar struct {
	value float64
	loam  bool
}

// The layout, in pixels.
const (
	panelWidth  = 430
	labelWidth  = 125
	longestBar  = 235
	margin      = 16
	headerSpace = 62
	barHeight   = 10
	groupGap    = 5
)

const loamColour = "#b4531a"

var peerColours = []string{"#aab3bd", "#5b87b5", "#6a9f78", "#9a7fb8"}

func (b bar) colour(position int) string {
	if b.loam {
		return loamColour
	}
	return peerColours[max(position-1, 0)%len(peerColours)]
}

// drawChart sets panels side by side, on a background that reads in light and dark pages alike.
func drawChart(panels []panel) string {
	var body strings.Builder
	plotHeight := 0
	for _, p := range panels {
		plotHeight = max(plotHeight, len(p.groups)*(max(len(p.series), 2)*barHeight+groupGap))
	}
	for i, p := range slices.Backward(panels) {
		fmt.Fprintf(&body, "<g transform=\"translate(%d)\">\n", (len(panels)-1-i)*panelWidth)
		p.draw(&body, plotHeight)
		body.WriteString("</g>\n")
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="11" fill="#24292f">
<title>Loam beside its peers; shorter bars are faster</title>
<rect width="%[1]d" height="%[2]d" rx="6" fill="#fff"/>
%[3]s</svg>
`, len(panels)*panelWidth, headerSpace+plotHeight+margin, &body)
}

// draw spreads the groups evenly over the height of the plot.
func (p panel) draw(out *strings.Builder, plotHeight int) {
	text := func(x float64, y int, attributes, content string) {
		fmt.Fprintf(out, "<text x=\"%.0f\" y=\"%d\"%s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	box := func(x float64, y int, width float64, height int, colour string) {
		fmt.Fprintf(out, "<rect x=\"%.0f\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", x, y, width, height, colour)
	}
	text(margin, 26, ` font-size="12" font-weight="bold"`, p.title)
	x := float64(labelWidth)
	for i, name := range p.series {
		box(x, 40, 9, 9, p.groups[0].bars[i].colour(i))
		text(x+13, 48, "", name)
		x += float64(28 + 6*len(name))
	}

	most := p.mark
	for _, g := range p.groups {
		for _, b := range g.bars {
			most = max(most, b.value)
		}
	}
	pitch := plotHeight / len(p.groups)
	thickness, valueStyle := barHeight, ` font-size="9"`
	if len(p.series) == 0 {
		thickness, valueStyle = pitch/2, ""
	}
	groupHeight := len(p.groups[0].bars) * thickness
	if p.mark > 0 {
		box(labelWidth+p.mark/most*longestBar, headerSpace, 1, plotHeight, "#d8dee4")
	}
	for row, g := range p.groups {
		top := headerSpace + row*pitch + (pitch-groupHeight)/2
		text(labelWidth-8, top+groupHeight/2+3, ` text-anchor="end"`, g.label)
		for i, b := range g.bars {
			y, width := top+i*thickness, max(b.value/most*longestBar, 1)
			box(labelWidth, y, width, thickness-1, b.colour(i))
			text(labelWidth+width+4, y+thickness/2+3, valueStyle, p.format(b.value))
		}
	}
}
