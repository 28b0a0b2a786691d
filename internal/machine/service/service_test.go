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

func TestAnUpgradeChangesOnlyTheProgram(t *testing.T) {
	s := Service{Args: []string{"join", "https://192.0.2.1:6443", "--config", `a "b".yaml`}, Dir: "/srv"}
	if got, want := withProgram(s.unit(`/usr/o"ld/proa`), installedPath), s.unit(installedPath); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
