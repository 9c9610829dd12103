#!/bin/sh
# Powers the bastion off once it has had no Session Manager session for a while, counted from its start too.
set -eu
cat > /usr/local/sbin/stop-when-idle <<'SCRIPT'
#!/bin/sh
idle=0
while [ "$idle" -lt $((IDLE_MINUTES * 60)) ]; do
    sleep 1
    idle=$((idle + 1))
    if pgrep -f /usr/bin/ssm-session-worker > /dev/null; then idle=0; fi
done
systemctl poweroff
SCRIPT
chmod 755 /usr/local/sbin/stop-when-idle
cat > /etc/systemd/system/stop-when-idle.service <<'UNIT'
[Service]
ExecStart=/usr/local/sbin/stop-when-idle

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now --no-block stop-when-idle.service
