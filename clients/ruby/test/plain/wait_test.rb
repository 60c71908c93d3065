# frozen_string_literal: true

require "test_helper"
require "minitest/mock"
require "sidefetch"

class WaitTest < Minitest::Test
  REQUEST = Sidefetch::Request.new("https://api.example.com/a", timeout: 60)

  def test_a_pending_request_times_out_from_when_it_was_first_asked
    assert_equal :timeout, two_minutes_after(:pending)
  end

  def test_a_hit_that_expires_during_a_long_wait_is_fetched_again
    assert_equal :pending, two_minutes_after(:ready)
  end

  private

  def two_minutes_after(state)
    wait = Sidefetch::Wait.new
    wait.note(wait.lookup(REQUEST), Sidefetch::Reply.new(state:))
    now = Sidefetch::Clock.unix_ms + 120_000
    Sidefetch::Clock.stub(:unix_ms, now) { Sidefetch::Answer.new(nil, wait.lookup(REQUEST), now).gets }
  end
end
