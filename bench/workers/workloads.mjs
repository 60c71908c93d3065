// What every worker is given. Figures stay comparable only while these stay as they are: add one, never tune one.
import { quick } from '../support/load.mjs'

// `backlog` is queued while the worker is stopped; `paced` is published at `rate` a second while it runs.
const PACED = { concurrency: 500, paced: 1000, rate: 200, path: quick }

export const WORKLOADS = {
  fast: { about: '30,000 distinct 2 kB answers, no delay', concurrency: 500, backlog: 30_000, path: quick },
  large: { about: '2,000 distinct 300 kB answers, no delay', concurrency: 100, backlog: 2000, path: (index) => `/0/300000/${index}` },
  slow: { about: '5,000 distinct 2 kB answers at once, each after 8 s', concurrency: 10_000, backlog: 5000, path: (index) => `/8000/2048/${index}` },
  hot: { about: '20,000 browsers want 100 URLs that take 1 s', concurrency: 500, backlog: 20_000, path: (index) => `/1000/2048/${index % 100}` },
  paced: { about: '200 requests a second, no delay', ...PACED },
  neighbour: { about: 'as paced, behind 5,000 requests to one host that hangs', ...PACED, hung: 5000, hungHosts: 1 },
  neighbours: { about: 'as paced, behind 5,000 requests to five hosts that hang', ...PACED, hung: 5000, hungHosts: 5 },
  // The peers do not compress, so memcached would refuse these bodies.
  compressing: { about: 'as paced, while four 6 MB bodies a second are fetched and compressed', ...PACED, bulkyRate: 4, withoutPeers: true },
}
