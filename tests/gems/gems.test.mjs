// The gem beside other gems that apps use. Debian 12 has these, and later releases do not.
import { test } from 'node:test'
import { minitest } from '../rails/support.mjs'

test('holes work with Devise', (t) => minitest(t, 'devise'))

test('the inline transport works with WebMock and VCR', (t) => minitest(t, 'inline'))
