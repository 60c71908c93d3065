// The paths through Sidefetch that no peer has a twin of.
import { api, embedded, longPolls } from './http.mjs'
import { burst, overload } from './pressure.mjs'
import { backlog } from './queued.mjs'

const REQUESTS_A_HOST = 15

const sized = (about, size, measure, setup) => ({ about, size, measure: (stage, count) => measure(stage, count, setup) })
const queued = (about, setup) => sized(about, 3000, backlog, setup)

// Plain HTTP: one certificate for 2,000 addresses would be most of what a connection costs.
const manyHosts = (stage, size) => backlog(stage, size, { web: { hosts: Math.ceil(size / REQUESTS_A_HOST), tls: undefined }, warm: 1 })

/** A case with a `size` has `measure(stage, size)`, and is run at that size and ten times it. The others have `run(options)`. */
export const CASES = {
  'workers-1': queued('distinct 2 kB answers from 20 HTTPS hosts, through one worker'),
  'workers-2': queued('as workers-1, through two workers', { workers: 2 }),
  'workers-3': queued('as workers-1, through three workers', { workers: 3 }),
  http2: queued('as workers-1, over HTTP/2', { web: { h2: true } }),
  gzip: queued('as workers-1, with answers sent gzipped', { web: { gzip: true } }),
  'one-host': queued('as workers-1, from one host', { web: { hosts: 1 } }),
  'many-hosts': sized('15 answers from each of 200 and of 2,000 plain HTTP hosts', 3000, manyHosts),
  names: queued('as workers-1, from 20 ports of localhost', { web: { byName: true } }),
  hits: queued('as workers-1, with every record stored already', { hits: true }),
  exchange: queued('as workers-1, hinting by the exchange through a gateway to sockets', { byExchange: true }),
  'api-hit': sized('POST /v1/fetch, one stored request a call', 3000, api, { each: 1, hits: true }),
  'api-miss': sized('POST /v1/fetch, one new request a call', 2000, api, { each: 1, hits: false }),
  'api-hits': sized('POST /v1/fetch, 100 stored requests a call', 10_000, api, { each: 100, hits: true }),
  'api-misses': sized('POST /v1/fetch, 100 new requests a call', 5000, api, { each: 100, hits: false }),
  embedded: sized('sidefetch serve with no servers, asked for 100 new requests a call with ?wait=', 3000, embedded),
  'data-file': sized('as embedded, with SIDEFETCH_DATA', 6000, embedded, { onFile: true }),
  'long-polls': sized('long polls, all held at once and then hinted', 1000, longPolls),
  burst: { about: '5,000 requests for one host that takes 1 s, at a concurrency of 1,000', run: burst },
  overload: { about: '1.5 times capacity for one host that takes about 1 s, from callers who wait 2 s', run: overload },
}
