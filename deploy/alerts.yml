# Example Prometheus rules. The thresholds are starting points: fit them to your own deadlines.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: up{job="penstock"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      - alert: PenstockCannotStore
        expr: penstock_ready == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot store acks; its log names the cause"
      - alert: PenstockDiskFilling
        expr: penstock_disk_free_bytes < 2^30 or predict_linear(penstock_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within 4 hours"
      - alert: PenstockTopicNearlyFull
        expr: penstock_topic_bytes / penstock_topic_max_bytes > 0.9
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Topic {{ $labels.topic }} is at {{ $value | humanizePercentage }} of its max_bytes"
      - alert: PenstockSlowDisk
        expr: histogram_quantile(0.99, rate(penstock_fsync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"
      - alert: PenstockBacklogOld
        expr: penstock_backlog_age_seconds > 900 unless penstock_paused == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} at {{ $labels.subscription }}"
      # A label that changes would start `for` again, so these two rules leave out the state.
      - alert: PenstockNotDelivering
        expr: max without (state) (penstock_health{state=~"failing|stalled"}) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.subscription }} is failing or stalled; `penstock sub show` says why"
      # What blocks a subscription has an alert of its own, which pages if it must.
      - alert: PenstockNeedsAttention
        expr: max without (state) (penstock_health{state=~"blocked|warning"}) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subscription }} is blocked or has a warning; `penstock sub show` says why"
      - alert: PenstockLeftPaused
        expr: penstock_health{state="paused"} == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subscription }} is paused, by an operator or by its webhook's 410"
      - alert: PenstockPressureCritical
        expr: penstock_pressure_level == 2
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The buffer of {{ $labels.subscription }} is full"
      - alert: PenstockDeadLetters
        expr: sum without (topic) (penstock_dead_letters) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subscription }} has {{ $value }} dead letters of category {{ $labels.category }}"
