// A thread that serves bulky answers. On the main one, encrypting them would delay the clock that times the others.
import { parentPort, workerData } from 'node:worker_threads'
import { upstream } from '../support/web.mjs'

// Text that every item repeats lets 6 MB compress into one memcached item.
const shared = { terms: 'Prices include tax and may change without notice. Delivery times are estimates. '.repeat(4) }
const { key, cert } = workerData
const { origins } = await upstream({ tls: { key: Buffer.from(key), cert: Buffer.from(cert) }, shared })
parentPort.postMessage(origins)
