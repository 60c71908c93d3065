import { backoff, type Timer } from './timing.js'
import type { Reason, WatchOptions } from './types.js'

const FALLBACK_GROWTH = 1.5
const LONGEST_FALLBACK_MS = 60_000

export interface Poller {
  request(reason: Reason): void;
  stop(): void;
}

/** Calls `poll` one at a time. Requests that arrive during a call become one further call. */
export function startPoller(poll: WatchOptions['poll'], fallback: number, onSettled: () => void): Poller {
  let wanted: Reason | undefined
  let running = false
  let stopped = false
  let failures = 0
  let patience = fallback
  let timer: Timer = setTimeout(request, fallback, 'fallback')

  function request(reason: Reason): void {
    // The app may publish again after a reconnect, so that reason outranks the others.
    if (wanted !== 'reconnect') wanted = reason
    if (running || stopped) return
    running = true
    // Deferred, so that `poll` never runs before `watch` has returned.
    void Promise.resolve().then(drain)
  }

  async function drain(): Promise<void> {
    while (wanted && !stopped) {
      const reason = wanted
      wanted = undefined
      clearTimeout(timer)
      let next: Reason = 'fallback'
      let delay: number
      try {
        if (!(await poll(reason))) onSettled()
        failures = 0
        const longer = Math.max(fallback, Math.min(patience * FALLBACK_GROWTH, LONGEST_FALLBACK_MS))
        delay = patience = reason === 'fallback' ? longer : fallback
      } catch (error) {
        console.warn('sidefetch: poll failed and will be tried again', error)
        next = reason
        delay = backoff(++failures)
      }
      if (!stopped) timer = setTimeout(request, delay, next)
    }
    running = false
  }

  return {
    request,
    stop() {
      stopped = true
      clearTimeout(timer)
    },
  }
}
