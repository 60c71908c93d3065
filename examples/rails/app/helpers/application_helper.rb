# frozen_string_literal: true

module ApplicationHelper
  # A result's message is for logs. These are for visitors.
  PREVIEW_FAILURES = {
    "invalid_request" => "That is not a web address. It should start with https://.",
    "blocked" => "That address is not on the public internet.",
    "unreachable" => "That site could not be reached. Check how its name is spelt.",
    "timeout" => "That site took too long to answer.",
    "tls" => "That site's secure connection could not be trusted.",
    "too_many_redirects" => "That address redirects too many times.",
    "rate_limited" => "That site has asked us to slow down. Try again later.",
    "circuit_open" => "That site is failing at the moment. Try again later."
  }.freeze

  def preview_failure(result)
    case result.status
    when 404, 410 then "That page does not exist."
    when 401, 403 then "That page is not open to the public."
    when 400.. then "That site answered with an error (#{result.status})."
    else PREVIEW_FAILURES.fetch(result.error, "That site's answer could not be read.")
    end
  end

  def nav_link(name, path) = link_to(name, path, "aria-current": ("page" if request.path == path))
end
