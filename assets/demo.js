// The demo page. `run` is all that an app needs; the rest draws what happens.

/**
 * @typedef {object} Card
 * @property {string} id
 * @property {'quick' | 'slow' | 'failing' | 'shared'} kind
 * @property {string} title
 * @property {string} url
 * @property {'pending' | 'ready' | 'failed'} state
 * @property {number | null} [took_ms]
 * @property {{value: string, detail: string} | null} [data]
 * @property {string | null} [message]
 *
 * @typedef {object} Answer
 * @property {string} channel
 * @property {string} key
 * @property {number} asked_at
 * @property {number} fallback_ms
 * @property {number} calls
 * @property {number} saved
 * @property {Card[]} cards
 */

const REQUEST_TIMEOUT_MS = 10_000
const AXIS_STEPS = 4
const MOST_MARKS = 200

/** Fills the page for one visit, until `signal` aborts. @param {AbortSignal} signal */
async function run(signal) {
  const visit = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (byte % 36).toString(36)).join('')
  const view = new View(signal)
  const first = await getCards({ visit }).catch((error) => view.fail(error))
  if (!first || signal.aborted) return
  view.start(first)
  if (!isPending(first)) return

  const watch = globalThis.Sidefetch.watch({
    channel: first.channel,
    key: first.key,
    fallback: first.fallback_ms,
    async poll(reason) {
      const answered = view.poll(reason)
      // Only a fallback poll queues the work again: after a hint it is known to be in hand.
      const query = { visit, asked_at: String(first.asked_at), publish: String(reason === 'fallback') }
      const answer = await getCards(query).catch((error) => {
        view.fail(error)
        throw error
      })
      answered(answer)
      return isPending(answer)
    },
  })
  signal.addEventListener('abort', watch.stop)
}

/** @param {Record<string, string>} query @returns {Promise<Answer>} */
async function getCards(query) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS)
  const response = await fetch(`/demo/cards?${new URLSearchParams(query)}`, { cache: 'no-store', signal })
  if (!response.ok) throw new Error(`HTTP ${response.status}`)
  return response.json()
}

/** @param {Answer} answer */
const isPending = (answer) => answer.cards.some((card) => card.state === 'pending')

/** What one visit shows. Once its signal aborts it leaves the page to the next visit. */
class View {
  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.signal = signal
    this.began = performance.now()
    this.hints = 0
    this.polls = 0
    this.fallbacks = 0
    this.pageMs = 0
    this.running = false
    /** @type {Map<string, HTMLElement>} by card id */
    this.cards = new Map()
    /** @type {Map<string, HTMLElement>} by URL */
    this.waits = new Map()
    setStatus('loading', 'Asking for the page…')
  }

  elapsed() {
    return performance.now() - this.began
  }

  /** @param {Answer} answer */
  start(answer) {
    this.pageMs = this.elapsed()
    for (const id of ['own-cards', 'shared-cards', 'waits', 'hints', 'polls']) byId(id).replaceChildren()
    for (const card of answer.cards) {
      this.cards.set(card.id, addCard(card))
      const sharers = answer.cards.filter((other) => other.url === card.url).length
      if (!this.waits.has(card.url)) this.waits.set(card.url, addWait(card, sharers))
    }
    byId('count-placeholders').textContent = `in ${duration(this.pageMs)}`
    flash('step-placeholder')
    this.show(answer)
    this.tick()
  }

  /** Marks a poll's start, and returns the function that marks its end. @param {string} reason */
  poll(reason) {
    const from = this.elapsed()
    this.polls += 1
    if (reason === 'fallback') this.fallbacks += 1
    if (reason === 'hint') {
      this.hints += 1
      addMark('hints', from, `Hint at ${duration(from)}`)
      flash('step-hint')
    }
    const mark = addMark('polls', from, `Poll at ${duration(from)} (${reason})`)
    mark.dataset.reason = reason
    flash('step-poll')
    return (/** @type {Answer} */ answer) => {
      if (this.signal.aborted) return
      mark.style.setProperty('--to', String(this.elapsed()))
      this.show(answer)
    }
  }

  /** @param {Error} error */
  fail(error) {
    if (!this.signal.aborted) setStatus('failed', `No answer from the demo (${error.message})`)
  }

  /** @param {Answer} answer */
  show(answer) {
    for (const card of answer.cards) this.fill(card)
    showLedger(answer)
    const total = answer.cards.length
    const pending = answer.cards.filter((card) => card.state === 'pending').length
    byId('count-hints').textContent = `${this.hints} heard`
    byId('count-polls').textContent = `${this.polls} sent`
    byId('count-filled').textContent = `${total - pending} of ${total}`
    byId('verdict').textContent = this.verdict(pending)
    this.running = pending > 0
    if (pending) setStatus('waiting', `Waiting for ${pending} of ${total} cards…`)
    else setStatus('done', `All filled in ${duration(this.elapsed())}`)
  }

  /** @param {Card} card */
  fill(card) {
    const node = this.cards.get(card.id)
    const wait = this.waits.get(card.url)
    if (!node || !wait || card.state === 'pending' || node.dataset.state === card.state) return
    const failed = card.state === 'failed'
    node.dataset.state = wait.dataset.state = card.state
    node.removeAttribute('aria-busy')
    setText(node, '.badge', duration(card.took_ms ?? this.elapsed()))
    setText(node, '.value', failed ? 'Unavailable' : card.data?.value)
    setText(node, '.detail', failed ? card.message : card.data?.detail)
    wait.style.setProperty('--to', String(this.elapsed()))
    flash('step-filled')
  }

  /** @param {number} pending */
  verdict(pending) {
    if (this.fallbacks) return 'No hint came in time, so the page asked anyway. Grey marks are polls without a hint.'
    if (pending) return 'The page stays silent until a hint arrives.'
    const [page, all] = [duration(this.pageMs), duration(this.elapsed())]
    return `The page took ${page}. Had the app waited for its slowest service, it would have been blank for ${all}.`
  }

  tick() {
    if (this.signal.aborted) return
    showClock(this.elapsed())
    if (this.running) requestAnimationFrame(() => this.tick())
  }
}

/** @param {Card} card */
function addCard(card) {
  const template = /** @type {HTMLTemplateElement} */ (byId('card'))
  const node = /** @type {HTMLElement} */ (template.content.firstElementChild?.cloneNode(true))
  Object.assign(node.dataset, { kind: card.kind, state: 'pending' })
  node.title = card.url
  node.setAttribute('aria-busy', 'true')
  setText(node, 'h3', card.title)
  setText(node, '.badge', card.kind)
  byId(card.kind === 'shared' ? 'shared-cards' : 'own-cards').append(node)
  return node
}

/** Adds a URL's row to the timeline and returns its bar. @param {Card} card @param {number} sharers */
function addWait(card, sharers) {
  const bar = element('span', 'mark')
  bar.dataset.kind = card.kind
  const label = element('span', '', sharers > 1 ? `Shared by ${sharers}` : card.title)
  byId('waits').append(element('div', 'row', label, element('div', 'track', bar)))
  return bar
}

/** @param {string} trackId @param {number} at @param {string} title */
function addMark(trackId, at, title) {
  const mark = element('span', 'mark')
  mark.title = title
  mark.style.setProperty('--from', String(at))
  mark.style.setProperty('--to', String(at))
  const track = byId(trackId)
  if (track.childElementCount >= MOST_MARKS) track.firstElementChild?.remove()
  track.append(mark)
  return mark
}

/** @param {number} now */
function showClock(now) {
  const stepSeconds = Math.max(1, Math.ceil(now / 1000 / AXIS_STEPS))
  byId('timeline').style.setProperty('--now', String(now))
  byId('timeline').style.setProperty('--span', String(stepSeconds * AXIS_STEPS * 1000))
  const labels = Array.from({ length: AXIS_STEPS + 1 }, (_, step) => `${step * stepSeconds} s`)
  const axis = byId('axis')
  if (axis.textContent !== labels.join('')) axis.replaceChildren(...labels.map((label) => element('span', '', label)))
}

/** @param {Answer} answer */
function showLedger({ calls, saved, cards }) {
  byId('calls').textContent = String(calls)
  byId('saved').textContent = String(saved)
  const length = Math.min(Math.max(cards.length, calls + saved), MOST_MARKS)
  const cells = Array.from({ length }, (_, at) => element('span', at < calls ? 'made' : at >= length - saved ? 'saved' : ''))
  byId('tally').replaceChildren(...cells)
}

/** @param {'loading' | 'waiting' | 'done' | 'failed'} state @param {string} text */
function setStatus(state, text) {
  document.body.dataset.run = state
  byId('status').textContent = text
}

/** @param {string} id */
function flash(id) {
  if (matchMedia('(prefers-reduced-motion: reduce)').matches) return
  const step = byId(id)
  for (const animation of step.getAnimations()) animation.cancel()
  step.animate({ backgroundColor: ['color-mix(in srgb, var(--tone) 12%, transparent)', 'transparent'] }, 600)
}

/** @param {number} ms */
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`)

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id))

/** @param {Element} parent @param {string} selector @param {string | null | undefined} text */
function setText(parent, selector, text) {
  parent.querySelector(selector)?.replaceChildren(text ?? '')
}

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const node = document.createElement(tag)
  node.className = className
  node.append(...children)
  return node
}

let current = new AbortController()
byId('again').addEventListener('click', () => {
  current.abort()
  current = new AbortController()
  void run(current.signal)
})
void run(current.signal)
