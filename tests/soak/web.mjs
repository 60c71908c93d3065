// The web services of the soak, and what is asked of them. A URL alone says what its answer must be.
import { createHash } from 'node:crypto'
import { slowly, webService } from '../support/service.mjs'

const DUPLICATE_SHARE = 0.3
const RECENT_URLS = 50

/** `{ status, body }`. No two URLs have the same body, and none compresses to less than half. */
export function answerTo(url) {
  const { pathname, searchParams } = new URL(url)
  const body = createHash('shake256', { outputLength: searchParams.get('bytes') / 2 }).update(pathname).digest('hex')
  return { status: Number(searchParams.get('status')), body }
}

/** Starts three quick hosts and a slow one, and gives a function that chooses the next URL to ask for. */
export async function startWeb(random, onCall) {
  const host = (address) => {
    const handler = ({ url, headers }) => {
      const whole = new URL(url, `http://${headers.host}`)
      onCall(whole.href)
      return slowly(whole.searchParams.get('ms') / 1000, answerTo(whole))
    }
    return webService(null, handler, { host: address })
  }
  const [slow, ...quick] = await Promise.all(['127.0.0.1', '127.0.0.2', '127.0.0.3', '127.0.0.4'].map(host))
  const whole = (low, high) => Math.round(random.between(low, high))
  const recent = []
  let count = 0

  return () => {
    if (recent.length > 0 && random.fraction() < DUPLICATE_SHARE) return random.pick(recent)
    const [service, ms] = random.fraction() < 0.2 ? [slow, whole(500, 3000)] : [random.pick(quick), whole(0, 50)]
    const bytes = 2 * (random.fraction() < 0.002 ? whole(50_000, 300_000) : whole(50, 1000))
    const status = random.fraction() < 0.02 ? 404 : 200
    const url = service.url(`/${++count}?${new URLSearchParams({ ms, bytes, status })}`)
    // A failure is fresh for only 5 s, so asking for it again would rightly repeat the call.
    if (status === 200 && recent.push(url) > RECENT_URLS) recent.shift()
    return url
  }
}
