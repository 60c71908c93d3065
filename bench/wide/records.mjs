// Records written straight to memcached, so that a case of hits pays for no fetch.
import memjs from 'memjs'
import { encodeRecord, recordKey } from '../../tests/support/records.mjs'
import { batches } from '../support/load.mjs'
import { listing } from '../support/web.mjs'

const LIFETIME_SECONDS = 600

export async function storeRecords(stage, requests) {
  const now = Date.now()
  const times = { fetched_at: now, fresh_until: now + LIFETIME_SECONDS * 1000, keep_until: now + LIFETIME_SECONDS * 1000 }
  const record = encodeRecord({ state: 'ready', status: 200, headers: { 'content-type': 'application/json' }, ...times }, listing(2048))
  const client = memjs.Client.create(stage.env.MEMCACHE_SERVERS, { timeout: 10, conntimeout: 10 })
  for (const batch of batches(requests)) {
    await Promise.all(batch.map((request) => client.set(recordKey('sidefetch', request), record, { expires: LIFETIME_SECONDS })))
  }
  client.close()
}
