package service

import (
	"strings"
	"testing"
)

func TestArgumentsStayTextInTheUnit(t *testing.T) {
	unit := Service{Args: []string{"up", "-f", "my app/100%$HOME\"\n[Service]", ";"}, Dir: "/srv/50%"}.unit("/usr/bin/proa")
	for _, want := range []string{`ExecStart="/usr/bin/proa" "up" "-f" "my app/100%%$$HOME\"\n[Service]" ";"`, "WorkingDirectory=-/srv/50%%"} {
		if !strings.Contains(unit, "\n"+want+"\n") {
			t.Errorf("the unit lacks %s:\n%s", want, unit)
		}
	}
}
