import type { Timer } from './timing.js'
import type { Reason } from './types.js'

/** The gateway answers within 25 s, so a longer silence is a dead connection. */
const TIMEOUT_MS = 35_000
/** The gateway holds a call that has no hint for longer than this, unless it is stopping. */
const FULL_HOLD_MS = 24_000
/** Keeps a server that answers at once from causing a tight loop. */
const SHORTEST_ROUND_MS = 250
/** A server that is down refuses at once, so one that then holds a call for this long is back. */
const HELD_MS = 500

/** Long-polls `url` until the returned function is called. */
export function startLongPoll(url: string, backoff: (failures: number) => number, tell: (reason: Reason) => void): () => void {
  let cursor = ''
  let failures = 0
  let refused = false
  let stopped = false
  let timer: Timer
  let call: AbortController

  async function round(): Promise<void> {
    const began = Date.now()
    let pause: number
    call = new AbortController()
    timer = setTimeout(() => call.abort(), TIMEOUT_MS)
    const held = refused ? setTimeout(tell, HELD_MS, 'reconnect') : undefined
    try {
      const query = cursor && `?after=${encodeURIComponent(cursor)}`
      const response = await fetch(url + query, { signal: call.signal, cache: 'no-store' })
      if (!response.ok) throw new Error(`HTTP ${response.status}`)
      const answer = (await response.json()) as { poll: boolean; cursor: string }
      cursor = answer.cursor
      if (!answer.poll && Date.now() - began < FULL_HOLD_MS) throw new Error('The gateway is stopping')
      const toldAlready = refused && Date.now() - began >= HELD_MS
      if (failures && !toldAlready && !stopped) tell('reconnect')
      failures = 0
      refused = false
      pause = Math.max(0, began + SHORTEST_ROUND_MS - Date.now())
      if (answer.poll && !stopped) tell('hint')
    } catch {
      refused = !call.signal.aborted
      pause = backoff(++failures)
    }
    clearTimeout(held)
    clearTimeout(timer)
    if (!stopped) timer = setTimeout(round, pause)
  }

  void round()
  return () => {
    stopped = true
    clearTimeout(timer)
    call.abort()
  }
}
