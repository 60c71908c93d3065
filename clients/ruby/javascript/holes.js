// Finds the holes that the Rails helper left, however they got into the page, and fills them from the poll route.
;(() => {
  'use strict'

  /** @typedef {{ state: 'done', html: string } | { state: 'pending', token: string, degraded: boolean, timeout?: number } | { state: 'refused', cause?: string }} Fragment */
  /** @typedef {{ poll: string, refused: string, connection: object }} Settings */

  const MAX_HOLES_A_POLL = 100
  const POLL_TIMEOUT_MS = 30_000
  /** Close together for as long as a daemon takes to restart. The last is repeated. */
  const RETRIES_MS = [500, 1000, 1000, 1000, 1000, 1000, 2000, 4000, 8000, 10_000]
  /** Allows for clocks that disagree, so that the server too finds the time to be up. */
  const TIMEOUT_MARGIN_MS = 250
  /** `setTimeout` fires at once when given more. */
  const LONGEST_TIMER_MS = 2 ** 31 - 1

  // Turbo runs a script again when its tag differs between two pages.
  const loaded = Symbol.for('sidefetch.holes')
  if (loaded in window) return
  Object.assign(window, { [loaded]: true })

  /** @type {Settings} */
  const settings = JSON.parse(document.currentScript?.dataset.sidefetch ?? '')
  /** @type {Map<string, Wait>} */
  const waits = new Map()
  /** The token that each hole had when we last looked. Turbo's morphing can give an element another. */
  const known = new WeakMap()
  /** When each hole's first request times out, which no hint announces. @type {WeakMap<HTMLElement, number>} */
  const deadlines = new WeakMap()

  /** @returns {HTMLElement[]} */
  const allHoles = () => Array.from(document.querySelectorAll('[data-sidefetch-token]'))

  function newChannel() {
    const bytes = Array.from(crypto.getRandomValues(new Uint8Array(16)))
    return `cache-sidefetch-${bytes.map((byte) => byte.toString(16).padStart(2, '0')).join('')}`
  }

  /** @param {HTMLElement} hole @param {number | string | undefined} ms */
  function setDeadline(hole, ms) {
    deadlines.set(hole, Date.now() + Number(ms ?? Infinity) + TIMEOUT_MARGIN_MS)
  }

  /** @param {HTMLElement} hole @param {Fragment} fragment */
  function apply(hole, fragment) {
    if (fragment.state === 'pending') {
      known.set(hole, (hole.dataset.sidefetchToken = fragment.token))
      setDeadline(hole, fragment.timeout)
      return
    }
    const template = document.createElement('template')
    if (fragment.state === 'done') template.innerHTML = fragment.html
    else template.content.append(fragment.cause ? `${settings.refused} (Refused: ${fragment.cause}.)` : settings.refused)
    const parent = hole.parentNode
    hole.replaceWith(template.content)
    parent?.dispatchEvent(new CustomEvent(`sidefetch:${fragment.state}`, { bubbles: true }))
  }

  /** The holes of one channel, and the polls for them. */
  class Wait {
    /** @type {{ stop(): void } | undefined} */
    #watch
    /** @type {number | undefined} */
    #retry
    /** @type {number | undefined} */
    #timeout
    #retries = 0
    /** @type {Promise<unknown>} */
    #lastPoll = Promise.resolve()

    /** @param {string} channel */
    constructor(channel) {
      this.channel = channel
    }

    holes() {
      return allHoles().filter((hole) => hole.dataset.sidefetchChannel === this.channel)
    }

    listen() {
      if (waits.get(this.channel) !== this) return
      // The watch is ended by `stop` alone, since a hole may yet join this channel.
      const poll = (/** @type {string} */ reason) => this.#poll(reason).then(() => true)
      this.#watch ??= globalThis.Sidefetch.watch({ ...settings.connection, channel: this.channel, poll })
      this.#awaitDeadline()
    }

    /** For holes that no hint is sure to come for. The socket is opened only if some are still pending. */
    async pollNow(reason = 'start') {
      await this.#poll(reason).catch(() => this.#retryLater())
      if (this.holes().length) this.listen()
    }

    stop() {
      this.#watch?.stop()
      clearTimeout(this.#retry)
      clearTimeout(this.#timeout)
      waits.delete(this.channel)
    }

    #awaitDeadline() {
      clearTimeout(this.#timeout)
      const ms = Math.min(...this.holes().map((hole) => deadlines.get(hole) ?? Infinity)) - Date.now()
      if (ms > LONGEST_TIMER_MS) return
      this.#timeout = setTimeout(() => {
        // If this poll fails, it is retried with backoff and not for being overdue.
        for (const hole of this.holes()) deadlines.delete(hole)
        void this.pollNow('timeout')
      }, ms)
    }

    #retryLater() {
      clearTimeout(this.#retry)
      this.#retry = setTimeout(() => this.pollNow(), RETRIES_MS[this.#retries++] ?? RETRIES_MS.at(-1))
    }

    /** One at a time, so that each sends the tokens that the one before brought. @param {string} reason */
    #poll(reason) {
      const poll = this.#lastPoll.then(async () => {
        // The daemon is back, though the app may need one more try to find that out.
        if (reason === 'reconnect') this.#retries = 0
        const holes = this.holes()
        while (holes.length) await this.#fill(holes.splice(0, MAX_HOLES_A_POLL), reason)
        this.#awaitDeadline()
      })
      this.#lastPoll = poll.catch(() => {})
      return poll
    }

    /** @param {HTMLElement[]} holes @param {string} reason */
    async #fill(holes, reason) {
      const tokens = holes.map((hole) => hole.dataset.sidefetchToken)
      const response = await fetch(settings.poll, {
        method: 'POST',
        headers: { 'content-type': 'application/json', accept: 'application/json', 'x-requested-with': 'XMLHttpRequest' },
        body: JSON.stringify({ tokens, channel: this.channel, reason }),
        redirect: 'manual',
        signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
      })
      if (response.status >= 500 || [408, 429].includes(response.status)) throw new Error(`The poll got ${response.status}`)
      const isJson = response.headers.get('content-type')?.includes('json')
      /** @type {Fragment[] | undefined} */
      const fragments = isJson ? (await response.json())?.fragments : undefined
      if (!fragments) return this.#turnedAway(holes)

      fragments.forEach((fragment, index) => {
        const hole = holes[index]
        if (hole?.isConnected && hole.dataset.sidefetchToken === tokens[index]) apply(hole, fragment)
      })
      if (fragments.some((fragment) => fragment.state === 'pending' && fragment.degraded)) this.#retryLater()
      else this.#retries = 0
    }

    /** One of the app's filters answered, as after a logout. Public holes get past those by themselves. @param {HTMLElement[]} holes */
    #turnedAway(holes) {
      const personal = holes.filter((hole) => !('sidefetchPublic' in hole.dataset))
      for (const hole of personal.length ? personal : holes) apply(hole, { state: 'refused' })
      if (this.holes().length) this.#retryLater()
    }
  }

  /** Starts waiting for new holes, and stops where none are left. @param {boolean} restored */
  function sync(restored) {
    const holes = allHoles()
    const channels = new Set(holes.map((hole) => hole.dataset.sidefetchChannel).filter(Boolean))
    /** @type {Map<Wait, boolean>} */
    const urgent = new Map()
    for (const hole of holes) {
      if (known.get(hole) === hole.dataset.sidefetchToken) continue
      known.set(hole, hole.dataset.sidefetchToken)
      setDeadline(hole, hole.dataset.sidefetchTimeout)
      const channel = (hole.dataset.sidefetchChannel ??= [...channels][0] ?? newChannel())
      const wait = waits.get(channel) ?? new Wait(channel)
      channels.add(channel)
      waits.set(channel, wait)
      urgent.set(wait, restored || urgent.get(wait) || 'sidefetchPollNow' in hole.dataset)
      // For the copy that Turbo restores on Back, whose hints may be long gone.
      hole.dataset.sidefetchPollNow = ''
    }
    for (const wait of waits.values()) if (!channels.has(wait.channel)) wait.stop()
    urgent.forEach((now, wait) => (now ? wait.pollNow() : wait.listen()))
  }

  new MutationObserver(() => sync(false)).observe(document, { childList: true, subtree: true, attributeFilter: ['data-sidefetch-token'] })

  // Without Turbo, Back shows the page from the browser's cache, or thaws it as it was left.
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType('navigation'))
  sync(navigation?.type === 'back_forward')
  addEventListener('pageshow', (event) => event.persisted && waits.forEach((wait) => wait.pollNow()))
})()
