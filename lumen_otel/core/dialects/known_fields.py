"""The top-level request parameters of OpenAI's and Anthropic's APIs, which gateways pass from one to the other."""

_OF_THE_SDKS = """
access_programs additional_instructions additional_messages anthropic_beta anthropic_version assistant_id audio
background background_options best_of betas billing_policy cache_control chunking_strategy compaction
completion_window complexity container context_management conversation diagnostics dimensions echo encoding_format
encrypted_edit_state endpoint fallback_credit_token fallbacks file frame_count frame_duration_ms frequency_penalty
function_call functions hyperparameters image images include inference_geo input input_fidelity input_file_id
input_reference instructions integrations keywords known_speaker_names known_speaker_references language languages
logit_bias logprobs markup mask max_completion_tokens max_output_tokens max_prompt_tokens max_tokens
max_tokens_to_sample max_tool_calls mcp_servers messages metadata method modalities model moderation multi_agent n
name output_compression output_config output_expires_after output_format parallel_tool_calls partial_images
personality prediction presence_penalty previous_request_id previous_response_id prompt prompt_cache_key
prompt_cache_options prompt_cache_retention quality questions reasoning reasoning_effort recording requests
response_format resumption safety_identifier seconds seed server_timeout_minutes service_tier size speed stop
stop_sequences storage_routing store stream stream_format stream_options style suffix svg system temperature text
thinking thread thread_id timestamp_granularities tool_choice tool_outputs tool_resources tools top_k top_logprobs
top_p training_file truncation truncation_strategy user user_profile_id validation_file variant verbosity video voice
web_search_options workspace_id
"""

_OF_COMPATIBLE_PROVIDERS = """
add_generation_prompt cache_prompt chat_template_kwargs continue_final_message enable_thinking grammar guided_choice
guided_grammar guided_json guided_regex ignore_eos include_reasoning input_type json_schema keep_alive length_penalty
min_p min_tokens mirostat models n_predict options output_dimension plugins prompt_mode provider random_seed
reasoning_format repeat_penalty repetition_penalty return_citations return_images return_related_questions route
safe_prompt search_domain_filter search_mode search_parameters search_recency_filter stop_token_ids structured_outputs
think thinking_budget top_a transforms truncate typical_p usage
"""

_OF_GROQ_MISTRAL_AND_VOYAGE = """
citation_options compound_custom disable_tool_validation documents exclude_domains guardrails include_domains
output_dtype prompt_logprobs search_settings top_prompt_logprobs watermarking
"""

# Recordings of release 0.1 hold only hashes of these, which a replay must allow for.
ONCE_UNKNOWN: frozenset[str] = frozenset(_OF_GROQ_MISTRAL_AND_VOYAGE.split())
KNOWN_FIELDS: frozenset[str] = frozenset((_OF_THE_SDKS + _OF_COMPATIBLE_PROVIDERS).split()) | ONCE_UNKNOWN

# What gateways and compatible providers take on top of either API, to attribute or route a request.
GATEWAY_LABELS: frozenset[str] = frozenset(
    """
    cache_salt correlation_id litellm_call_id litellm_metadata litellm_session_id litellm_trace_id metadata priority
    provider request_id route session_id tags trace trace_id user user_id
    """.split()  # noqa: SIM905
)
